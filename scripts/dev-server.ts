// Processes that the checks start.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";

const SERVER_TIMEOUT_MS = 120_000;

type Command = [name: string, ...args: string[]];

/** Runs wrangler's dev server, or a command that passes its arguments to it, on a free loopback port. */
export async function withDevServer(
  cwd: string,
  [name, ...own]: Command,
  use: (url: string) => Promise<void>,
): Promise<void> {
  const args = [...own, "--ip", "127.0.0.1", "--port", "0", "--inspector-port", "0"];
  const server = spawn(name, args, { cwd, stdio: ["ignore", "pipe", "inherit"], timeout: SERVER_TIMEOUT_MS });
  const closed = once(server, "close");
  const ready = Promise.withResolvers<string>();
  let output = "";
  server.stdout.on("data", (chunk) => {
    output += chunk;
    const url = /Ready on .*?(http:\/\/[\d.]+:\d+)/.exec(output)?.[1];
    if (url) ready.resolve(url);
  });
  server.on("exit", () => ready.reject(new Error(`wrangler dev stopped:\n${output}`)));
  try {
    await use(await ready.promise);
  } finally {
    server.kill();
    await closed;
  }
}

/** It does not block, so a server in this process can answer the command. */
export async function runToEnd(cwd: string, [name, ...args]: Command, env: object = {}): Promise<void> {
  const [code] = await once(spawn(name, args, { cwd, stdio: "inherit", env: { ...process.env, ...env } }), "exit");
  assert.equal(code, 0, `${name} ${args.join(" ")} failed.`);
}
