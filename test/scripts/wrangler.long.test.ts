import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished, test } from "vitest";
import { checkScriptsWithWrangler } from "../../scripts/check-scripts.ts";
import { root } from "../support/bundle.ts";

const SETTINGS = `name = "scripts"
compatibility_date = "2026-12-01"
durable_objects.bindings = [{ name = "CONVERSATION", class_name = "Conversation" }]
exports.Conversation = { type = "durable-object", storage = "sqlite" }`;

test("wrangler runs and packs a worker with scripts from this checkout's source", async () => {
  // Inside the checkout, tsconfig.json leads `turnlog` to the source.
  mkdirSync(join(root, ".wrangler"), { recursive: true });
  const project = mkdtempSync(join(root, ".wrangler", "scripts-"));
  onTestFinished(() => rmSync(project, { recursive: true, force: true }));
  writeFileSync(join(project, "wrangler.toml"), SETTINGS);
  await checkScriptsWithWrangler(project, "worker.ts", "upload");
});
