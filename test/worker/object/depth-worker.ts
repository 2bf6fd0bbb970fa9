// Imitates Cloudflare's limit on a chain of calls, which the local runtime does not have. As in workerd, an object's
// outgoing calls belong to the newest request that it has received, and an alarm is the first of a new chain.
import { Agent, agentTool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationIndex, ConversationObject, createApp, SpendLedger, spendCap } from "turnlog/worker";

export { ConversationIndex, SpendLedger };

const LIMIT = 16;
/** The app's Worker, and two more in front of it. */
const WORKERS = 3;
const seen = { deepest: 0, alarms: 0, result: undefined };

function deeper(depth: number): number {
  seen.deepest = Math.max(seen.deepest, depth + 1);
  if (depth >= LIMIT) throw new Error("Subrequest depth limit exceeded.");
  return depth + 1;
}

/** A binding whose calls are one deeper than their caller. */
function counted(binding, depthOf: () => number) {
  return {
    getByName: (name: string) =>
      new Proxy(binding.getByName(name), {
        get:
          (stub, method) =>
          async (...args) => {
            const depth = deeper(depthOf());
            if (method !== "fetch") return stub[method](...args);
            return stub.fetch(args[0], { ...args[1], headers: { ...args[1].headers, "Test-Depth": depth } });
          },
      }),
  };
}

export class Conversation extends ConversationObject {
  depth = 0;
  conversations = counted(this.env.CONVERSATION, () => this.depth);
  index = counted(this.env.INDEX, () => this.depth);

  fetch(request) {
    this.depth = Number(request.headers.get("Test-Depth"));
    return super.fetch(request);
  }

  alarm() {
    this.depth = 1;
    seen.alarms++;
    return super.alarm();
  }

  /** The message "3x2 4x1" takes three steps with two sub-agents in each, and gives each of them the task "4x1". */
  createAgent({ agent: name }) {
    const model = scriptedModel(
      ({ messages }) => {
        deeper(this.depth);
        const [own, ...below] = messages
          .find(({ role }) => role === "user")
          .content.split("#")[0]
          .split(" ");
        const [steps, atOnce] = own.split("x").map(Number);
        const results = messages.filter(({ role }) => role === "tool").map(({ content }) => Number(content));
        // The reply is the number of agents that have finished, this one included.
        if (results.length === steps * atOnce) return `${results.reduce((sum, count) => sum + count, 1)}`;
        // Calls that are all the same would be stopped as a loop.
        const taskOf = (n: number) => `${below.join(" ") || "0x0"}#${results.length + n}`;
        return {
          toolCalls: Array.from({ length: atOnce }, (_, n) => ({ name: "ask", arguments: { task: taskOf(n) } })),
        };
      },
      { prices: { input: 0.01, output: 0.01 } },
    );
    const agent = new Agent({
      model,
      maxStep: 50,
      tools: [agentTool({ name: "ask", description: "Ask", agent: "child" })],
    });
    if (name) return agent;
    agent.onTurnEnd(({ result }) => void Object.assign(seen, { result }));
    agent.use(spendCap({ ledger: counted(this.env.LEDGER, () => this.depth), usd: 100, per: "day" }));
    return agent;
  }
}

const app = createApp({
  binding: (env) => counted(env.CONVERSATION, () => WORKERS),
  auth: () => ({ id: "owner", admin: true }),
});
// Asking the conversation for its result would shorten its chain.
app.get("/seen", (c) => c.json(seen));
app.delete("/seen", (c) => c.json(Object.assign(seen, { deepest: 0, alarms: 0, result: undefined })));

export default app;
