import { transform } from "esbuild";
import { Agent, tool } from "turnlog";
import { replay, scriptedModel, testConversation } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { blocksOf } from "../support/manual.ts";

test("the manual's sample compares two models on a saved conversation", async () => {
  const [sample] = blocksOf("replay", "Try another model or prompt", "ts");
  const { code } = await transform(sample, { loader: "ts", format: "cjs" });
  const module = { exports: {} };
  new Function("module", "require", code)(module, () => ({ replay }));

  const handler = vi.fn(() => "shipped");
  const createAgent = (model) => new Agent({ model, tools: [tool({ name: "order", description: "", handler })] });
  const looking = { toolCalls: [{ name: "order" }] };
  const chat = testConversation(() => createAgent(scriptedModel([looking, "It has shipped."])));
  await chat.userMessage("Where is my order?");
  const saved = JSON.stringify(await Array.fromAsync(chat.export({ private: true })));
  chat.close();

  const careful = scriptedModel([looking, "On its way."], { name: "careful", prices: { input: 10, output: 10 } });
  const hasty = scriptedModel(["No idea."], { name: "hasty", prices: { input: 1, output: 1 } });
  const rows = await module.exports.compare(saved, createAgent, [careful, hasty]);
  expect(rows).toMatchObject([
    { model: "careful", replies: ["On its way."], turnsWithOtherCalls: 0 },
    { model: "hasty", replies: ["No idea."], turnsWithOtherCalls: 1 },
  ]);
  expect(rows[0].cost).toBeGreaterThan(rows[1].cost);
  expect(handler).toHaveBeenCalledTimes(1);
});
