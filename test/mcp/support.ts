import { Agent } from "turnlog";
import { mcp } from "turnlog/mcp";
import { scriptedModel, testConversation } from "turnlog/testing";
import { onTestFinished, vi } from "vitest";

/** A conversation whose model calls the tool that a message names ("add {…}"), and then repeats what it read. */
export function chatWith(options: Parameters<typeof mcp>[0], agentOptions = {}, setUp = (_agent: Agent) => {}) {
  const model = scriptedModel(({ messages }) => {
    const { role, content, attachments } = messages.at(-1);
    if (role === "tool" || content === "hello" || attachments) return content;
    const [, name, args] = /^(\S+) ?(.*)$/.exec(content.replace(/^<message from.*\n/, ""));
    return { toolCalls: [{ name, arguments: args }] };
  });
  const chat = testConversation(() => {
    const agent = new Agent({ model, ...agentOptions }).use(mcp(options));
    setUp(agent);
    return agent;
  });
  const errors = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => {
    chat.close();
    errors.mockRestore();
  });
  return {
    chat,
    model,
    ask: async (content: string) => (await chat.userMessage(content)).content,
    offered: () => model.requests.at(-1).tools,
    names: () => model.requests.at(-1).tools.map(({ name }) => name),
    logged: (type: string) => chat.log().flatMap(({ desc }) => (desc.type === type ? [desc] : [])),
    reports: () => errors.mock.calls.map(([line]) => JSON.parse(line)),
  };
}

export const until = (condition: () => unknown) => vi.waitUntil(condition, { timeout: 15_000, interval: 10 });
