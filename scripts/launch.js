// Runs one of the project's tools on a Node that is new enough, installing the dependencies first if they are missing.
// Plain JavaScript, because it has to start on the old Node too.
import { spawn, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const root = dirname(dirname(fileURLToPath(import.meta.url)));

function fail(message) {
  console.error(message);
  process.exit(1);
}

function nodeFolder() {
  const [major, minor] = process.versions.node.split(".").map(Number);
  if (major > 22 || (major === 22 && minor >= 19)) return dirname(process.execPath);
  const prefix = join(root, ".node");
  if (!existsSync(join(prefix, "bin", "node"))) {
    const create = ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "nodejs=24"];
    if (spawnSync("micromamba", create, { stdio: ["ignore", "ignore", "inherit"] }).status !== 0) {
      fail(`Install Node 22.19 or later (https://nodejs.org): this is Node ${process.versions.node}.`);
    }
  }
  return join(prefix, "bin");
}

const options = {
  cwd: root,
  stdio: "inherit",
  shell: process.platform === "win32",
  env: {
    WRANGLER_SEND_METRICS: "false",
    WRANGLER_SEND_ERROR_REPORTS: "false",
    WRANGLER_HIDE_BANNER: "true",
    CLOUDFLARE_CF_FETCH_ENABLED: "false",
    ...process.env,
    PATH: [join(root, "node_modules", ".bin"), nodeFolder(), process.env.PATH].join(delimiter),
  },
};

// npm writes this file last, so an interrupted install is done again.
if (!existsSync(join(root, "node_modules", ".package-lock.json"))) {
  if (spawnSync("npm", ["ci", "--include=dev", "--no-audit", "--no-fund"], options).status !== 0) {
    fail("Could not install the dependencies: see npm's output above.");
  }
}

const [command, ...args] = process.argv.slice(2);
const child = spawn(command, args, options);
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => child.kill(signal));
// A signal to npm alone ends its shell and gets no further, which shows here as a new parent.
const { ppid } = process;
if (process.env.npm_lifecycle_event) setInterval(() => process.ppid !== ppid && child.kill("SIGTERM"), 500).unref();
child.on("error", (error) => fail(`Could not run ${command}: ${error.message}`));
child.on("exit", (code) => process.exit(code ?? 1));
