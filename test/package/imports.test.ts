import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, posix } from "node:path";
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
  const addImport = (path: string, target: string, isWrong: boolean) =>
    add(path, `./${posix.relative(posix.dirname(path), target)}`, isWrong);
  for (const [rank, from] of FOLDERS.entries()) {
    for (const to of FOLDERS.filter((to) => to !== from)) {
      const isBeyondClient = from === "client" && FOLDERS.indexOf(to) > FOLDERS.indexOf("kernel/log");
      const isWrong = FOLDERS.indexOf(to) > rank || from === "app" || isBeyondClient;
      addImport(`${from}/to-${to.replace("/", "-")}.ts`, `${to}/x.ts`, isWrong);
      addImport(`${from}/deep/to-${to.replace("/", "-")}.ts`, `${to}/deep/x.ts`, isWrong);
    }
    add(`${from}/by-name.ts`, "turnlog", from !== "app");
    add(`${from}/by-entry.ts`, "turnlog/worker", from !== "app");
    addImport(`${from}/by-index.ts`, "index.ts", true);
    addImport(`${from}/deep/by-index.ts`, "index.ts", true);
    add(`${from}/platform.ts`, "cloudflare:workers", !["app", "worker", "sign-in", "hosts/cloudflare"].includes(from));
  }
  add("unlisted/file.ts", "../common/x.ts", true);
  expect(wrongImports(root).sort()).toEqual(wrong.sort());
});
