import { afterAll, beforeAll, expect, test } from "vitest";
import { chatAt } from "../../support/http.ts";
import { sized } from "../../support/long.ts";
import { startWorker } from "../../support/workerd.ts";
import { until } from "./harness.ts";

let worker: Awaited<ReturnType<typeof startWorker>>;
beforeAll(async () => {
  worker = await startWorker({
    entry: "test/worker/object/depth-worker.ts",
    objects: { CONVERSATION: "Conversation", INDEX: "ConversationIndex", LEDGER: "SpendLedger" },
  });
});
afterAll(() => worker.close());

const PLANS = [
  ["one after another", "24x1", 25],
  ["three at a time", "10x3", 31],
  ["nested three deep", "3x1 3x1 3x1", 40],
  ["one after another under a sub-agent", "1x1 1x1 16x1", 19],
];

test.each(sized(PLANS.slice(0, 1), PLANS))(
  "quick sub-agents under a spend cap keep the chain of calls short: %s",
  async (_, plan, agents) => {
    await fetch(`${worker.url}/seen`, { method: "DELETE" });
    await chatAt(worker.url).post(plan);
    const { result, deepest, alarms } = await until(async () => {
      const seen = await (await fetch(`${worker.url}/seen`)).json();
      return seen.result && seen;
    });
    console.log(`${plan}: depth ${deepest}, ${alarms} alarms`);
    expect(result).toMatchObject({ reason: "completed", content: `${agents}` });
    // Eight conversations, the three Workers in front of them, the ledger or the model behind, and a call that crosses.
    expect(deepest).toBeLessThanOrEqual(14);
  },
);
