import { Agent } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";

export class Chat extends ConversationObject {
  createAgent() {
    return new Agent({ model: scriptedModel(() => "Noted.") });
  }
}

export default createApp({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN, { owner: "me" }) });
