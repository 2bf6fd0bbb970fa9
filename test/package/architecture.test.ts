import { readFileSync } from "node:fs";
import { expect, test } from "vitest";

const [, path] = /^## One message$(.*?)^## /ms.exec(readFileSync("docs/architecture.md", "utf8"));
const files = [...path.matchAll(/`([\w/-]+\.ts)`/g)].map(([, file]) => `src/${file}`);
const textOf = (file: string) => readFileSync(file, "utf8");

test("the path of one message is an afternoon's reading", () => {
  const lines = files.reduce((sum, file) => sum + textOf(file).split("\n").length, 0);
  expect(lines).toBeGreaterThan(2_000);
  expect(lines).toBeLessThan(3_700);
});

test("no file on that path mentions cron, forks, sub-agents or recovery", () => {
  expect(files.filter((file) => /cron|fork|sub-?agent|child|lineage|recover/i.test(textOf(file)))).toEqual([]);
});
