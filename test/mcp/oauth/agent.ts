import { Agent, agentTool } from "turnlog";
import { mcp } from "turnlog/mcp";
import { scriptedModel } from "turnlog/testing";

/**
 * A model that calls the tools which the user's message names, all at once, and then repeats their results. If one of
 * them is not offered, it first calls the tool that signs in. "delegate …" passes the rest to a sub-agent.
 */
export const obedientModel = () =>
  scriptedModel(({ messages, tools = [] }) => {
    const at = messages.findLastIndex(({ role }) => role === "user");
    const [first, ...rest] = messages[at].content.replace(/^<message from.*\n(.*)[\s\S]*/, "$1").split(" ");
    const results = messages.slice(messages.findLastIndex(({ role }) => role !== "tool") + 1);
    if (first === "hello") return "hello";
    if (results.length > 0 && !results[0].content.includes("Connected to"))
      return results.map(({ content }) => content).join(" | ");
    if (first === "delegate") return { toolCalls: [{ name: "delegate", arguments: { task: rest.join(" ") } }] };
    if (first === "run_script") return { toolCalls: [{ name: first, arguments: { code: rest.join(" ") } }] };
    const isOffered = tools.some(({ name }) => name === `tracker_${first}`);
    return { toolCalls: (isOffered ? [first, ...rest] : ["sign_in"]).map((name) => ({ name: `tracker_${name}` })) };
  });

export function agentWith(server, subAgent: string | undefined, model = obedientModel()) {
  const tools = subAgent ? [] : [agentTool({ name: "delegate", description: "Delegate", agent: "helper" })];
  return new Agent({ model, tools }).use(mcp({ prefix: "tracker", ...server }));
}
