import { afterAll, beforeAll, expect, test } from "vitest";
import { SUGGESTIONS } from "../../src/app/demo/rules.ts";
import { orders } from "../documents/files.ts";
import { descsOf } from "../support/events.ts";
import { chatAt } from "../support/http.ts";
import { longTest } from "../support/long.ts";
import { startShipped } from "./shipped.ts";

let worker: Awaited<ReturnType<typeof startShipped>>;
beforeAll(async () => {
  worker = await startShipped({ LOCAL_DEV: "true" });
});
afterAll(() => worker.close());

const suggested = (label: string) => SUGGESTIONS.find((suggestion) => suggestion.label === label)?.content ?? "";

async function askAbout(body: string | Uint8Array, content: string, name = "orders.csv", chat = chatAt(worker.url)) {
  const upload = await fetch(`${worker.url}/chat/${chat.id}/files?name=${name}`, { method: "POST", body });
  return (await chat.ask({ content, attachments: [await upload.json()] })).content;
}

test.concurrent.each([
  ["plain numbers", "item,amount\nTea,0.1\nCake,0.2\nAir,0\n", "| amount | **0.3** | 0.1 | 0 | 0.2 |"],
  ["a title and decimal commas", "Orders\r\n\r\nitem;Amount\r\nTea;1.234,50 €\r\nCake;2,25 €\r\n", "**1,236.75**"],
  ["accounting formats", 'item,amount\nTea,"$1,234.50"\nRefund,($34.50)\n', "**1,200**"],
  ["a row of totals", "item,amount\nTea,3\nCake,4\nTotal,7\n", /\*\*7\*\*.*rows that hold totals: 1/s],
  ["a cell that is no number", "item,amount\nTea,3\nCake,*n/a*\nAir,\n", /\*\*3\*\*.*“\\\*n\/a\\\*”: 1 in all/s],
  ["an ambiguous number", "item;amount\nTea;1.250\n", /\*\*1\.25\*\*.*“1\.250” can be read in two ways/s],
  ["a decimal comma in another column", "price;amount\n2,50;1.250\n", "**1,250**"],
  ["full-width digits", "item,amount\nTea,１２\n", "**12**"],
  ["no such column", "item,price\nTea,3\n", "The columns are: item, price."],
  ["too many rows for the context", `id,amount\n${"123,4.5\n".repeat(2_400)}`, "**10,800**"],
  ["enough rows for a preview", `id,amount\n${"123,4.5\n".repeat(4_000)}`, "**18,000**"],
])("a script sums a CSV with %s", async (_, csv, expected) => {
  expect(await askAbout(csv, "What is the total of the amount column?")).toMatch(expected);
});

test.concurrent("a workbook from an earlier message is summarized", async () => {
  const chat = chatAt(worker.url);
  expect(await askAbout(orders(3), "Look", "orders.xlsx", chat)).toContain("say `Summarize the file`");
  expect((await chat.ask("Summarize the file")).content).toMatch(
    /3 rows of the first sheet of orders\.xlsx.*\| id \|/s,
  );
});

test.concurrent("with no file, the reply asks for one, and the suggestion makes one", async () => {
  const chat = chatAt(worker.url);
  expect((await chat.ask("Sum the amount column")).content).toMatch(/^Attach a CSV file first/);
  expect(await chat.ask(suggested("Run a script"))).toMatchObject({
    content: expect.stringMatching(/units \| \*\*6\*\*.*amount \| \*\*18\.15\*\*/s),
    attachments: [{ name: "sample.csv" }],
  });
});

test.concurrent("a script's deletions wait for approval together, and a denied one keeps its note", async () => {
  const chat = chatAt(worker.url);
  const { pendingCalls } = await chat.ask(suggested("Approve several calls"));
  expect(pendingCalls).toMatchObject(Array(3).fill({ name: "delete_note", parent: expect.any(String) }));

  const answers = pendingCalls.map(({ id }, at) => [id, { approved: at !== 1 }]);
  const { content } = await chat.json("POST", "/calls", { answers: Object.fromEntries(answers) });
  expect(content).toContain("Deleted: milk, tea. Kept: eggs.");
  expect((await chat.state()).stores).toEqual({ notes: ["eggs"] });
});

test.concurrent("the answer to a question sets a reminder", async () => {
  const chat = chatAt(worker.url);
  const [question] = (await chat.ask(suggested("Answer a question"))).pendingCalls;
  expect(question).toMatchObject({ kind: "question", message: "What should I remind you of, and when?" });

  const result = { text: "stretch", amount: 2, unit: "hours" };
  expect((await chat.json("POST", `/calls/${question.id}`, { result })).content).toContain("The reminder is set.");
  const { toolCall } = descsOf(await chat.log(), "PreToolCall").at(-1);
  expect(JSON.parse(toolCall.arguments)).toEqual({ text: "stretch", inSeconds: 7_200 });
});

longTest("every column of numbers in a CSV of 25 MB is summarized", async () => {
  const csv = `id;date;city;units;amount\n${"100234;2026-03-01;Amsterdam;3;1219,99\n".repeat(660_000)}`;
  expect(await askAbout(csv, "Summarize the file")).toMatch(/660,000 rows.*\*\*1,980,000\*\*.*\*\*805,193,400\*\*/s);
});
