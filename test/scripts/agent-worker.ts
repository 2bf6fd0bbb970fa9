// An agent with scripts. Its tools tell the test's server of each call, and that server decides when a call ends.
import { Agent, tool } from "turnlog";
import { scripts } from "turnlog/scripts";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp } from "turnlog/worker";

export class Conversation extends ConversationObject {
  createAgent() {
    const model = scriptedModel(({ messages }) => {
      const { role, content } = messages.at(-1);
      return role === "tool" ? content : { toolCalls: [{ name: "run_script", arguments: { code: content } }] };
    });
    const remote = (name: string, options = {}) =>
      tool({
        name,
        description: "",
        handler: async ({ id }) => (await fetch(`${this.env.SHOP}/${name}/${id}`)).text(),
        ...options,
      });
    const tools = [remote("get", { readOnly: true }), remote("note"), remote("refund", { needsApproval: true })];
    return new Agent({ model, tools }).use(scripts());
  }
}

export default createApp({ binding: (env) => env.CONVERSATION, auth: () => ({ id: "user" }) });
