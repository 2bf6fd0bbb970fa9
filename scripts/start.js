// `npm start`: wrangler's dev server, open without a token while it listens on loopback only.
import { spawn } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { mergeSettings, toEnvFile } from "./dev-settings.js";

const args = process.argv.slice(2);
const {
  ip = "localhost",
  remote,
  r,
  tunnel,
} = parseArgs({ args, strict: false, options: { ip: { type: "string" } } }).values;
const isLocal = /^(localhost|127\.[\d.]+|::1)$/.test(ip) && !remote && !r && !tunnel;
const files = [".env", ".dev.vars"].filter((file) => existsSync(file)).map((file) => readFileSync(file, "utf8"));
const settings = { ...mergeSettings(files, process.env), LOCAL_DEV: `${isLocal}` };
const providers = ["OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"];
if (isLocal && !providers.some((name) => settings[name])) {
  console.log(`None of ${providers.join(", ")} is set, so the rule-based demo model answers.`);
}

// They go through a private file, since anyone on the machine can read a command line.
const folder = mkdtempSync(join(tmpdir(), "turnlog-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
const envFile = join(folder, "env");
writeFileSync(envFile, toEnvFile(settings), { mode: 0o600 });

const child = spawn("wrangler", ["dev", "--env-file", envFile, ...args], {
  stdio: "inherit",
  shell: process.platform === "win32",
});
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => child.kill("SIGTERM"));
child.on("exit", (code) => process.exit(code ?? 1));
