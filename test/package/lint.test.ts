import { spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";

/** Lints these files under the project's rules, and gives those that break `rule`. */
function breaking(rule: string, files: Record<string, string>) {
  const cwd = mkdtempSync(join(tmpdir(), "turnlog-lint-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  for (const name of ["biome.json", ".gitignore", "package.json"]) copyFileSync(name, join(cwd, name));
  symlinkSync(resolve("node_modules"), join(cwd, "node_modules"));
  for (const [path, code] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, path), code);
  }
  const args = ["lint", "--reporter=github", "--max-diagnostics=none", "src"];
  const { stdout, status } = spawnSync(resolve("node_modules/.bin/biome"), args, { cwd, encoding: "utf8" });
  expect(status).toBe(1);
  const errors = stdout.matchAll(new RegExp(`^::error title=lint/\\w+/${rule},file=.*?(src/[^,]+)`, "gm"));
  return [...new Set(Array.from(errors, ([, path]) => path))].sort();
}

test("a floating promise fails the lint, also where it comes from another file", () => {
  const saving = (line: string) =>
    `import { save, Log } from "./log.ts";\nexport async function run(log: Log) { ${line} }`;
  const found = breaking("noFloatingPromises", {
    "src/agent/log.ts": "export async function save() {}\nexport class Log { async commit(): Promise<void> {} }",
    "src/agent/function.ts": saving("save();"),
    "src/agent/method.ts": saving("log.commit();"),
    "src/agent/handled.ts": saving("await save(); void log.commit();"),
  });
  expect(found).toEqual(["src/agent/function.ts", "src/agent/method.ts"]);
});
