import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";

const PAGE = [
  "# The `tool` function",
  "[fine](#the-tool-function), [outside](https://example.com/none) and `[code](none.md)`",
  "| [gone](gone.md) | [wrong](page.md#nowhere) |",
  "```ts",
  'const shared = document.title + "[text](none.md)";',
  "```",
  "```ts",
  "declare const shared: DurableObjectNamespace;",
  "```",
  "```ts",
  'import { tool } from "turnlog";',
  'tool({ name: 5, description: "", handler: () => shared });',
  "```",
];

test("the docs check names the line of each broken link and sample, and no other", { timeout: 60_000 }, () => {
  const cwd = mkdtempSync(join(tmpdir(), "turnlog-docs-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  writeFileSync(join(cwd, "page.md"), PAGE.join("\n"));
  const { status, stderr } = spawnSync(process.execPath, [resolve("scripts/check-docs.ts"), "page.md"], { cwd });
  expect(`${stderr}`.match(/(?<=^page\.md:)\d+/gm), `${stderr}`).toEqual(["3", "3", "12", "12"]);
  expect(status).toBe(1);
});
