import { AIChatAgent, type OnChatMessageOptions } from "@cloudflare/ai-chat";
import { routeAgentRequest } from "agents";
import { openAI, reply } from "./ai-sdk-reply.ts";
import type { Settings } from "./shared.ts";

export class Chat extends AIChatAgent<Settings> {
  override onChatMessage(_onFinish: unknown, options?: OnChatMessageOptions): Promise<Response> {
    return reply(openAI(this.env), this.messages, options?.abortSignal);
  }
}

export default {
  async fetch(request: Request, env: Settings): Promise<Response> {
    return (await routeAgentRequest(request, env)) ?? new Response("Not found", { status: 404 });
  },
};
