import { existsSync, mkdtempSync, readFileSync, rmSync, statfsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { convertV4MiniflareOptions, type Json, Miniflare } from "miniflare";
import { bundleWorker, root } from "./bundle.ts";

export interface WorkerOptions {
  /** The worker's module, from the project's root. */
  entry: string;
  /** Binding names to class names. Default: `CONVERSATION` to `Conversation`. */
  objects?: Record<string, string>;
  vars?: Record<string, Json>;
  /** Files that the worker finds under /bundle: the path there, and the path on disk. */
  dataFiles?: [name: string, path: string][];
  /** Further miniflare options, in the form of its version 4. */
  miniflare?: Record<string, unknown>;
}

export const bundle = async (entry: string): Promise<string> => (await bundleWorker(entry)).code;

/** What miniflare needs to run a worker on loopback, with its storage in `folder`. It is plain JSON. */
export async function miniflareOptions(options: WorkerOptions, folder: string) {
  const objects = Object.entries(options.objects ?? { CONVERSATION: "Conversation" });
  const { code, wasmPaths } = await bundleWorker(options.entry);
  return {
    modulesRoot: root,
    modules: [
      { type: "ESModule" as const, path: join(root, "worker.js"), contents: code },
      ...wasmPaths.map((path) => ({ type: "CompiledWasm" as const, path })),
      ...(options.dataFiles ?? []).map(([name, path]) => ({
        type: "Data" as const,
        path: join(root, name),
        contents: readFileSync(path),
      })),
    ],
    compatibilityDate: "2026-12-01",
    host: "127.0.0.1",
    cf: false,
    bindings: options.vars ?? {},
    durableObjects: Object.fromEntries(objects.map(([name, className]) => [name, { className, useSQLite: true }])),
    resourcePersistencePath: folder,
    ...options.miniflare,
  };
}

/** workerd syncs each commit to its disk, which is far cheaper in Linux's folder in memory. Docker's is only 64 MB. */
function storageParent() {
  const inMemory = "/dev/shm";
  if (!existsSync(inMemory)) return tmpdir();
  const { bavail, bsize } = statfsSync(inMemory);
  return bavail * bsize >= 2 ** 31 ? inMemory : tmpdir();
}

/** Runs a worker on real workerd. `restart` stops the process and starts another on the same port and storage. */
export async function startWorker(options: WorkerOptions) {
  const folder = mkdtempSync(join(storageParent(), "turnlog-test-"));
  const base = await miniflareOptions(options, folder);
  const logs: string[] = [];
  const handleStructuredLogs = ({ message }: { message: string }) => void logs.push(message);
  const open = (port?: number) => new Miniflare(convertV4MiniflareOptions({ ...base, port, handleStructuredLogs }));
  let miniflare = open();
  const address = await miniflare.ready;
  return {
    url: address.origin,
    folder,
    /** The worker's log lines. */
    logs,
    get miniflare() {
      return miniflare;
    },
    async restart() {
      await miniflare.dispose();
      miniflare = open(Number(address.port));
      await miniflare.ready;
    },
    async close() {
      await miniflare.dispose();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
