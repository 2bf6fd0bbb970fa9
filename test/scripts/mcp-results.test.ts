// What a script gets of an MCP tool's result.
import { expect, test } from "vitest";
import { renderResult } from "../../src/mcp/result.ts";
import { readTool, setUp } from "./support.ts";

const order = { id: 7, city: "Malmö" };
const resultOf = (texts: string[], structuredContent?: object) => ({
  content: texts.map((text) => ({ type: "text", text })),
  structuredContent,
});

test.each([
  ["data alone", resultOf([], order), order],
  ["data beside a sentence", resultOf(["Found one order."], order), order],
  ["data that the text repeats", resultOf(["Found one order.", '{ "id": 7, "city": "Malm\\u00f6" }'], order), order],
  ["JSON as text", resultOf([JSON.stringify(order)]), order],
  ["prose", resultOf(["No such order."]), "No such order."],
])("a script gets the value of a result with %s, from its own call or an earlier one", async (_, result, expected) => {
  const { run, lastCallId } = setUp({ tools: [readTool("find", () => result, { render: renderResult })] });
  expect(JSON.parse(await run("return [await tools.find()]"))).toEqual([expected]);
  await run("!find");
  expect(JSON.parse(await run(`return [await results.get("${lastCallId()}")]`))).toEqual([expected]);
});

test("structured content that render hides from the model is hidden from a script", async () => {
  const result = resultOf([JSON.stringify(order)], order);
  const { run } = setUp({ tools: [readTool("find", () => result, { render: () => "Found one order." })] });
  expect(await run("return tools.find()")).toBe("Found one order.");
});
