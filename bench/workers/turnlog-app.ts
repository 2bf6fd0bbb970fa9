import { Agent, type Model, tool } from "turnlog";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";
import { type Settings, sums } from "./shared.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Sums>;
}

const add = tool({
  name: "add",
  description: sums.description,
  readOnly: true,
  schema: sums.schema,
  handler: sums.add,
});

export abstract class Sums extends ConversationObject<Env> {
  protected abstract model(): Model;

  createAgent(): Agent {
    return new Agent({ model: this.model(), instructions: sums.instructions, tools: [add] });
  }
}

export const app = createApp<Env>({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN) });
