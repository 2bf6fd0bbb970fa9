import type { UIMessage } from "ai";
import { Hono } from "hono";
import { openAI, reply } from "./ai-sdk-reply.ts";
import type { Settings } from "./shared.ts";

export default new Hono<{ Bindings: Settings }>().post("/chat", async (c) => {
  const { messages } = await c.req.json<{ messages: UIMessage[] }>();
  return reply(openAI(c.env), messages, c.req.raw.signal);
});
