import type { UIMessage } from "ai";
import { Hono } from "hono";
import { reply } from "./ai-sdk-reply.ts";
import { claude } from "./claude.ts";
import type { Settings } from "./shared.ts";

export default new Hono<{ Bindings: Settings }>().post("/chat", async (c) => {
  const { messages } = await c.req.json<{ messages: UIMessage[] }>();
  return reply(claude(c.env), messages, c.req.raw.signal);
});
