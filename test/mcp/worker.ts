import { Agent } from "turnlog";
import { mcp } from "turnlog/mcp";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";

export class Conversation extends ConversationObject {
  createAgent() {
    const model = scriptedModel(({ messages }) => {
      const { role, content } = messages.at(-1);
      return role === "tool" ? content : { toolCalls: [{ name: content }] };
    });
    const headers = ({ user }) => ({ "x-user": user.id });
    return new Agent({ model }).use(mcp({ url: this.env.MCP_URL, headers, needsApproval: ["whoami"] }));
  }
}

export default createApp({ binding: (env) => env.CONVERSATION, auth: tokenAuth((env) => env.API_TOKEN) });
