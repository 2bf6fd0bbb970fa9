// Packs the working tree once, for the checks that install it outside the checkout.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import manifest from "../package.json" with { type: "json" };

export const root = dirname(import.meta.dirname);
export const scratch = mkdtempSync(join(tmpdir(), "turnlog-package-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

export const current = (name: keyof typeof manifest.devDependencies): string =>
  `${name}@${manifest.devDependencies[name]}`;

export function run(cwd: string, command: string, ...args: string[]): void {
  const { status, stdout, stderr, error } = spawnSync(command, args, { cwd, encoding: "utf8" });
  assert.ok(status === 0, `${command} ${args.join(" ")}\n${error ?? stdout + stderr}`);
}

export function install(project: string, ...packages: string[]): void {
  run(project, "npm", "install", "--no-audit", "--no-fund", "--prefer-offline", ...packages);
}

run(root, "npm", "pack", "--pack-destination", scratch);
export const tarball = join(scratch, `${manifest.name}-${manifest.version}.tgz`);
