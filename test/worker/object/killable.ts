import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { miniflareOptions, type WorkerOptions } from "../../support/workerd.ts";

/** A worker that can be sent SIGKILL. Miniflare would start workerd again, so the two die as one process group. */
export async function startKillable(options: WorkerOptions) {
  const folder = mkdtempSync(join(tmpdir(), "turnlog-kill-"));
  const settings = await miniflareOptions(options, join(folder, "storage"));
  // A killed miniflare leaves its temporary files behind.
  const TMPDIR = join(folder, "tmp");
  mkdirSync(TMPDIR);

  async function launch(port: number) {
    const child = fork(new URL("killable-child.ts", import.meta.url), {
      detached: true,
      execArgv: ["--no-warnings"],
      env: { ...process.env, TMPDIR },
    });
    const exited = once(child, "exit");
    child.send({ ...settings, port });
    const ready = new Promise((resolve) => child.on("message", (message) => message.port && resolve(message.port)));
    const bound = await Promise.race([ready, exited.then(() => undefined)]);
    if (!bound) throw new Error("miniflare did not start.");
    return { child, exited, port: Number(bound) };
  }

  let running = await launch(0);
  async function kill() {
    const { child, exited } = running;
    if (child.pid && child.exitCode === null && child.signalCode === null) process.kill(-child.pid, "SIGKILL");
    await exited;
  }
  return {
    url: `http://127.0.0.1:${running.port}`,
    kill,
    /** Kills it when the worker logs this line. */
    killAtLine: (text: string) =>
      new Promise<void>((resolve) => running.child.on("message", ({ line }) => line === text && resolve(kill()))),
    /** Starts again, on the same port and storage. */
    async start() {
      running = await launch(running.port);
    },
    async close() {
      await kill();
      rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
    },
  };
}
