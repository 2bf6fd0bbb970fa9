import { Agent, chatCompletionsModel, tool } from "turnlog";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";

export class Chat extends ConversationObject {
  createAgent() {
    const baseURL = "http://127.0.0.1:PROVIDER_PORT/v1";
    // With a tool the turn may sleep, so the Worker stays with each stream.
    const tools = [tool({ name: "wait", description: "Wait", handler: (_, context) => context.suspend() })];
    return new Agent({ tools, model: chatCompletionsModel({ model: "fake", baseURL, contextWindow: 128_000 }) });
  }
}

export default createApp({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN) });
