import { skills } from "turnlog/skills";
import { converse } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";

export const skillMd = (name: string, description = `About ${name}.`, body = `The steps of ${name}.`) =>
  `---\nname: ${name}\ndescription: ${description}\n---\n\n${body}\n`;

/** A model that calls load_skill if the user's message is JSON, with that JSON as the arguments. */
export function loading({ messages }) {
  const { role, content } = messages.at(-1);
  return role === "user" && content.includes("{")
    ? { toolCalls: [{ name: "load_skill", arguments: content.slice(content.indexOf("{")) }] }
    : "Done.";
}

export function withSkills(source, { options, ...rest }: Parameters<typeof converse>[1] & { options?: object } = {}) {
  const { chat, model } = converse(loading, { install: (agent) => agent.use(skills(source, options)), ...rest });
  return {
    chat,
    model,
    /** Has the model call load_skill, and returns the call's `PostToolCall`. */
    async load(params: object, as = chat) {
      await as.userMessage(JSON.stringify(params));
      return descsOf(chat.log(), "PostToolCall").at(-1);
    },
    /** Runs a turn, and returns its system prompt. */
    async prompt(as = chat) {
      await as.userMessage("Hi");
      return descsOf(chat.log(), "SystemPromptSet").at(-1)?.prompt ?? "";
    },
  };
}
