import { Agent } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp } from "turnlog/worker";

export class Chat extends ConversationObject {
  createAgent() {
    return new Agent({ model: scriptedModel(() => "Noted.", { contextWindow: 128_000 }) });
  }
}

export default createApp({ binding: (env) => env.CHAT, auth: () => ({ id: "me", admin: true }) });
