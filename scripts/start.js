// `npm start`: wrangler's dev server, open without a token while it listens on loopback only.
import { spawn } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const args = process.argv.slice(2);
const isExposed = args.some((arg) => /^--(ip|remote|tunnel)\b/.test(arg));
const settings = Object.entries(process.env).filter(([name]) => /^(OPENAI_\w+|API_TOKEN|ALLOWED_ORIGINS)$/.test(name));

// Settings from the shell go through a private file, since anyone on the machine can read a command line.
const folder = mkdtempSync(join(tmpdir(), "turnlog-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
const fromShell = join(folder, "env");
writeFileSync(
  fromShell,
  settings.map(([name, value]) => `${name}='${value.trim().replaceAll("$", "\\$")}'\n`).join(""),
);

const files = [".env", ".dev.vars", fromShell].filter(existsSync).flatMap((file) => ["--env-file", file]);
const open = isExposed ? [] : ["--var", "LOCAL_DEV:true"];
const child = spawn("wrangler", ["dev", ...files, ...open, ...args], {
  stdio: "inherit",
  shell: process.platform === "win32",
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => child.kill(signal));
child.on("exit", (code) => process.exit(code ?? 1));
