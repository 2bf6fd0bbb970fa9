import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { FOLDERS, wrongImports } from "../../scripts/check-imports.ts";

test("an import that runs the wrong way is found, at any depth and by any route", () => {
  const root = mkdtempSync(join(tmpdir(), "turnlog-imports-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const wrong = [];
  const add = (path: string, specifier: string, isWrong: boolean) => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), `import type {\n  X,\n} from "${specifier}";\nexport type Y = X;`);
    if (isWrong) wrong.push(`${path} imports ${specifier}`);
  };
  for (const [rank, from] of FOLDERS.entries()) {
    for (const to of FOLDERS.filter((to) => to !== from)) {
      const isBeyondClient = from === "client" && FOLDERS.indexOf(to) > FOLDERS.indexOf("log");
      const isWrong = FOLDERS.indexOf(to) > rank || from === "app" || isBeyondClient;
      add(`${from}/to-${to}.ts`, `../${to}/x.ts`, isWrong);
      add(`${from}/deep/to-${to}.ts`, `../../${to}/deep/x.ts`, isWrong);
    }
    add(`${from}/by-name.ts`, "turnlog", from !== "app");
    add(`${from}/by-entry.ts`, "turnlog/worker", from !== "app");
    add(`${from}/by-index.ts`, "../index.ts", true);
    add(`${from}/deep/by-index.ts`, "../../index.ts", true);
    add(`${from}/platform.ts`, "cloudflare:workers", from !== "app" && from !== "worker");
  }
  add("unlisted/file.ts", "../common/x.ts", true);
  expect(wrongImports(root).sort()).toEqual(wrong.sort());
});
