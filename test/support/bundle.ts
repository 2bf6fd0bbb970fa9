// Bundles a test's worker. Many files run the same worker, so each bundle is kept on disk until one of its sources changes.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { build, type Plugin } from "esbuild";

export const root = fileURLToPath(new URL("../..", import.meta.url));
const CACHE = join(root, "node_modules", ".cache", "turnlog-workers");
/** A change to one of these files can change any bundle. */
const SETTINGS = ["tsconfig.json", "package-lock.json", fileURLToPath(import.meta.url)];

interface Bundle {
  code: string;
  /** The .wasm files that the code imports. Each stays a module of its own, as with wrangler. */
  wasmPaths: string[];
  /** The path and the time of the last change of each file that the bundle was made from. */
  sources: [path: string, changedAt: number | undefined][];
}

const changedAt = (path: string) => statSync(resolve(root, path), { throwIfNoEntry: false })?.mtimeMs;

async function buildWorker(entry: string): Promise<Bundle> {
  const wasmPaths = new Set<string>();
  const wasm: Plugin = {
    name: "wasm",
    setup: ({ onResolve }) =>
      onResolve({ filter: /\.wasm$/ }, ({ path, resolveDir }) => {
        wasmPaths.add(join(resolveDir, path));
        return { path: `./${relative(root, join(resolveDir, path)).replaceAll(sep, "/")}`, external: true };
      }),
  };
  const startedAt = Date.now();
  const { outputFiles, metafile } = await build({
    absWorkingDir: root,
    entryPoints: [entry],
    tsconfig: "tsconfig.json",
    bundle: true,
    format: "esm",
    target: "es2024",
    conditions: ["workerd", "worker", "browser"],
    external: ["cloudflare:*", "node:*"],
    plugins: [wasm],
    metafile: true,
    write: false,
  });
  const sources = [...SETTINGS, ...Object.keys(metafile.inputs)].map((path): Bundle["sources"][number] => {
    const time = changedAt(path);
    // esbuild may have read the old text of a file that was saved during the build.
    return [path, time && Math.min(time, startedAt)];
  });
  return { code: outputFiles[0]?.text ?? "", wasmPaths: [...wasmPaths], sources };
}

/** `entry` is the worker's module, from the project's root. */
export async function bundleWorker(entry: string): Promise<Bundle> {
  const file = join(CACHE, `${createHash("sha256").update(resolve(root, entry)).digest("hex")}.json`);
  const kept: Bundle | undefined = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : undefined;
  if (kept?.sources.every(([path, time]) => changedAt(path) === (time ?? undefined))) return kept;

  const built = await buildWorker(entry);
  mkdirSync(CACHE, { recursive: true });
  // Another process may read the file at any time.
  const draft = `${file}.${crypto.randomUUID()}`;
  writeFileSync(draft, JSON.stringify(built));
  renameSync(draft, file);
  return built;
}
