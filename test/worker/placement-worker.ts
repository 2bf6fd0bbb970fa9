// Bindings that note how each stub is asked for. `RUNTIME` says what they make of a jurisdiction.
import { Agent, agentTool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, conversation, createApp, readSpend, setPlacement, spendCap } from "turnlog/worker";

export { ConversationIndex, SpendLedger } from "turnlog/worker";

setPlacement({ jurisdiction: "eu", locationHint: "weur" });

const asked = new Set<string>();

function noted(env, name: string, jurisdiction = "anywhere") {
  return {
    getByName(id, options) {
      asked.add(`${name} ${jurisdiction} ${options?.locationHint}`);
      return env[name].getByName(id, options);
    },
    jurisdiction(given) {
      if (env.RUNTIME === "refusing") throw new Error("This account may not use that jurisdiction.");
      return env.RUNTIME === "local" ? env[name].jurisdiction(given) : noted(env, name, given);
    },
  };
}

export class Conversation extends ConversationObject {
  index = noted(this.env, "INDEX");
  conversations = noted(this.env, "CONVERSATION");

  createAgent({ agent }) {
    const script = agent ? ["Found."] : [{ toolCalls: [{ name: "ask", arguments: { task: "Look" } }] }, "Done."];
    const model = { ...scriptedModel(script), prices: { input: 1, output: 1 } };
    const made = new Agent({ model, tools: [agentTool({ name: "ask", description: "Ask", agent: "child" })] });
    made.use(spendCap({ ledger: noted(this.env, "LEDGER"), usd: 1, per: "day" }));
    return made;
  }
}

const app = createApp({
  binding: (env) => noted(env, "CONVERSATION"),
  index: (env) => noted(env, "INDEX"),
  auth: () => ({ id: "me" }),
});
app.get("/asked", async ({ env, json }) => {
  await conversation(noted(env, "CONVERSATION"), { owner: "me", id: "other" }).state();
  await readSpend(noted(env, "LEDGER"), { owner: "me", per: "day" });
  return json([...asked].sort());
});

export default app;
