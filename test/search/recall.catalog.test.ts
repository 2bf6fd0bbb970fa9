// LiveMCPBench's tools and the searches of its recorded runs. They are another project's data, so they are not kept here.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { tool } from "turnlog";
import { expect, test } from "vitest";
import { search } from "./support.ts";

const folder = process.env.CATALOG;
if (!folder) throw new Error("Set CATALOG to a folder with tools.json and tasks.json: see CONTRIBUTING.md.");
const read = (name: string) => JSON.parse(readFileSync(join(folder, name), "utf8"));
const listed = read("tools.json");
const tools = listed.map(({ id, description, inputSchema }) =>
  tool({ name: id, description: description ?? "", schema: inputSchema, deferred: true, handler: () => null }),
);

test("at least 65% of the tools that a task needs are among the first five hits of its searches", async () => {
  const ownNames = new Map(listed.map(({ id, name }) => [id, name]));
  const tasks = read("tasks.json");
  let recall = 0;
  for (const { queries, right } of tasks) {
    const hits = (await search(tools, queries)).flatMap((names) => names.slice(0, 5).map((id) => ownNames.get(id)));
    recall += right.filter((name) => hits.includes(name)).length / right.length / tasks.length;
  }
  process.stdout.write(`Recall over ${tasks.length} tasks: ${(100 * recall).toFixed(1)}%\n`);
  expect(recall).toBeGreaterThanOrEqual(0.65);
});

test("each tool is the first hit for its name", async () => {
  const names = tools.map(({ name }) => name);
  expect((await search(tools, names)).map(([first]) => first)).toEqual(names);
});
