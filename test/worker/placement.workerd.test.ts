import { expect, onTestFinished, test } from "vitest";
import { setPlacement } from "../../src/hosts/cloudflare/stubs.ts";
import { chatAt } from "../support/http.ts";
import { startWorker } from "../support/workerd.ts";

async function start(RUNTIME: string) {
  const objects = { CONVERSATION: "Conversation", INDEX: "ConversationIndex", LEDGER: "SpendLedger" };
  const worker = await startWorker({ entry: "test/worker/placement-worker.ts", objects, vars: { RUNTIME } });
  onTestFinished(() => worker.close());
  return worker;
}

test.each([
  ["taking", "eu", 0],
  ["local", "anywhere", 1],
])("on a %s runtime, every stub is asked for with the hint, in %s", async (runtime, jurisdiction, warnings) => {
  const { url, logs } = await start(runtime);
  expect(await chatAt(url).ask("Hello")).toMatchObject({ content: "Done." });
  expect((await (await fetch(`${url}/chat`)).json()).conversations).toHaveLength(1);
  expect(await (await fetch(`${url}/asked`)).json()).toEqual(
    ["CONVERSATION", "INDEX", "LEDGER"].map((name) => `${name} ${jurisdiction} weur`),
  );
  expect(logs.filter((line) => line.includes("jurisdiction_ignored"))).toHaveLength(warnings);
});

test("any other refusal of the jurisdiction fails the request", async () => {
  const { url } = await start("refusing");
  expect((await chatAt(url).post("Hello")).status).toBe(503);
});

test("a misspelt name is refused at once, also where it would be ignored", () => {
  expect(() => setPlacement({ jurisdiction: "EU" })).toThrow('jurisdiction: "EU" is not one of eu, us');
  expect(() => setPlacement({ locationHint: "europe" })).toThrow("locationHint");
});
