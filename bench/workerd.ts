import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { copyFileSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { setTimeout } from "node:timers/promises";
import { URL } from "node:url";
import { providerUrl } from "./provider.ts";

export const compatibilityDate = "2026-12-01";
export const apiToken = "a-token-for-the-benchmark-alone-0123456789";
const binary: string = createRequire(import.meta.url)("workerd").default;

export interface WorkerdOptions {
  code: string;
  /** Whether the code exports an object class, named `Chat`. */
  hasObject: boolean;
  /** Run the code inside `workers/meter.js`. */
  metered?: boolean;
  inspector?: boolean;
  /** A limit on V8's old space, past which the process dies. Local workerd sets none of its own. */
  heapMb?: number;
  /** The .wasm files that the code imports by their names. */
  wasmPaths?: string[];
  /** Binds Cloudflare's Worker Loader as `LOADER`. */
  hasLoader?: boolean;
  /** The provider to call in place of the usual one. */
  provider?: string;
}

// Objects are never evicted: closing a database ten seconds on would land in some other turn's figure.
// The Agents SDK imports `cloudflare:email`, whose class workerd expects its host to supply. No turn uses it.
function config({ hasObject, metered, heapMb, wasmPaths = [], hasLoader, provider }: WorkerdOptions): string {
  const modules = [...(metered ? ["meter.js"] : []), "app.js", ...wasmPaths.map((path) => basename(path))];
  const kindOf = (name: string): string => (name.endsWith(".wasm") ? "wasm" : "esModule");
  const object = '(className = "Chat", uniqueKey = "chat", enableSql = true, preventEviction = true)';
  return `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  v8Flags = [${heapMb ? `"--max-old-space-size=${heapMb}"` : ""}],
  sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "app")],
  extensions = [(modules = [
    (name = "cloudflare-internal:email", internal = true, esModule = "export default { EmailMessage: class {} };")
  ])],
  services = [
    (name = "internet", network = (allow = ["127.0.0.1/32"])),
    (name = "disk", disk = (path = ".", writable = true)),
    (name = "app", worker = (
      modules = [${modules.map((name) => `(name = "${name}", ${kindOf(name)} = embed "${name}")`)}],
      compatibilityDate = "${compatibilityDate}",
      bindings = [
        ${hasObject ? '(name = "CHAT", durableObjectNamespace = "Chat"),' : ""}
        ${hasLoader ? '(name = "LOADER", workerLoader = ()),' : ""}
        (name = "PROVIDER_URL", text = "${provider ?? providerUrl}"),
        (name = "API_TOKEN", text = "${apiToken}")
      ],
      durableObjectNamespaces = [${hasObject ? object : ""}],
      durableObjectStorage = (localDisk = "disk")
    ))
  ]
);`;
}

/** One workerd process that serves one worker. There is no miniflare in it, whose own workers would use CPU too. */
export class Workerd {
  url = "";
  inspectorUrl = "";
  readonly #folder = mkdtempSync(join(tmpdir(), "turnlog-bench-"));
  #pid = 0;
  #kill = (): void => {};

  async start(options: WorkerdOptions): Promise<this> {
    process.once("exit", this.stop);
    writeFileSync(join(this.#folder, "app.js"), options.code);
    writeFileSync(join(this.#folder, "config.capnp"), config(options));
    copyFileSync(new URL("workers/meter.js", import.meta.url), join(this.#folder, "meter.js"));
    for (const path of options.wasmPaths ?? []) copyFileSync(path, join(this.#folder, basename(path)));
    const flags = [
      "--control-fd=3",
      ...(options.inspector ? ["--inspector-addr=127.0.0.1:0"] : []),
      ...(options.hasLoader ? ["--experimental"] : []),
    ];
    const child = spawn(binary, ["serve", "config.capnp", ...flags], {
      cwd: this.#folder,
      stdio: ["ignore", 2, 2, "pipe"],
    });
    this.#kill = () => child.kill("SIGKILL");
    assert(child.pid && child.stdio[3] instanceof Readable);
    this.#pid = child.pid;
    for await (const line of createInterface(child.stdio[3])) {
      const { event, port } = JSON.parse(line);
      if (event === "listen") this.url = `http://127.0.0.1:${port}`;
      if (event === "listen-inspector") this.inspectorUrl = `ws://127.0.0.1:${port}/app`;
      if (this.url && (this.inspectorUrl || !options.inspector)) return this;
    }
    throw new Error("workerd did not start: see its output above");
  }

  readonly stop = (): void => {
    process.off("exit", this.stop);
    this.#kill();
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 5 });
  };

  #threads(file: string): string[] {
    const tasks = `/proc/${this.#pid}/task`;
    return readdirSync(tasks).map((thread) => readFileSync(`${tasks}/${thread}/${file}`, "utf8"));
  }

  /** CPU used so far by all threads, the compiler's and the garbage collector's included. */
  cpuMs(): number {
    return this.#threads("schedstat").reduce((sum, line) => sum + Number.parseInt(line, 10), 0) / 1e6;
  }

  /** CPU used so far by the thread that runs JavaScript. */
  mainThreadMs(): number {
    return Number.parseInt(readFileSync(`/proc/${this.#pid}/schedstat`, "utf8"), 10) / 1e6;
  }

  /** Makes the peak of resident memory start again from the present size. */
  resetPeak(): void {
    writeFileSync(`/proc/${this.#pid}/clear_refs`, "5");
  }

  /** Resident memory now, or at its highest so far. */
  residentKb(when: "now" | "peak" = "now"): number {
    const line = when === "now" ? /VmRSS:\s*(\d+)/ : /VmHWM:\s*(\d+)/;
    return Number(line.exec(readFileSync(`/proc/${this.#pid}/status`, "utf8"))?.[1]);
  }

  /** Waits until the process has done nothing for `quietMs`, and no thread waits for a core or the disk. */
  async settle(quietMs: number): Promise<void> {
    for (;;) {
      const before = this.cpuMs();
      await setTimeout(quietMs);
      if (this.cpuMs() - before < 0.1 && !this.#threads("stat").some((line) => /\) [RD] /.test(line))) return;
    }
  }
}
