import { Agent } from "turnlog";
import { mcp } from "turnlog/mcp";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";

/** `MCP_URLS` lists the servers. The model calls the tool that a message names, and then repeats what it read. */
export class Conversation extends ConversationObject {
  createAgent() {
    const model = scriptedModel(({ messages, tools }) => {
      const { role, content } = messages.at(-1);
      if (content === "hello") return tools.map(({ name }) => name).join();
      return role === "tool" ? content : { toolCalls: [{ name: content }] };
    });
    const agent = new Agent({ model });
    const headers = ({ user }) => ({ "x-user": user.id });
    const needsApproval = ({ name }) => name === "whoami";
    for (const url of this.env.MCP_URLS) agent.use(mcp({ url, headers, needsApproval }));
    return agent;
  }
}

export default createApp({ binding: (env) => env.CONVERSATION, auth: tokenAuth((env) => env.API_TOKEN) });
