import { Agent, chatCompletionsModel, tool } from "turnlog";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";
import { type Settings, sums } from "./shared.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
}

const add = tool({
  name: "add",
  description: sums.description,
  readOnly: true,
  schema: sums.schema,
  handler: sums.add,
});

export class Chat extends ConversationObject<Env> {
  createAgent(): Agent {
    const { PROVIDER_URL: baseURL, API_TOKEN: apiKey } = this.env;
    const model = chatCompletionsModel({ model: sums.model, baseURL, apiKey, contextWindow: 128_000 });
    return new Agent({ model, instructions: sums.instructions, tools: [add] });
  }
}

export default createApp<Env>({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN) });
