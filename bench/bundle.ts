import { builtinModules } from "node:module";
import { join, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

/** A worker as one module. */
export interface Bundle {
  code: string;
  sourceMap: string;
}

/** The target for the size of `workers/turnlog.ts`, which is a minimal app. */
export const TARGET_KB = 205;

export function gzippedKb(code: string): number {
  return gzipSync(code).length / 1000;
}

const root = join(import.meta.dirname, "..");

/** Bundles `workers/<name>.ts`, with the export conditions that wrangler uses, and the turnlog of `checkout`. */
export async function bundle(name: string, { minify = true, checkout = root } = {}): Promise<Bundle> {
  const source = (folder: string): string => resolve(checkout, "src", folder, "index.ts");
  const { outputFiles } = await build({
    absWorkingDir: root,
    entryPoints: [`bench/workers/${name}.ts`],
    outfile: "app.js",
    bundle: true,
    write: false,
    minify,
    sourcemap: "external",
    legalComments: "none",
    format: "esm",
    target: "es2024",
    conditions: ["workerd", "worker", "browser"],
    external: ["*.wasm", "cloudflare:*", "node:*", ...builtinModules],
    // An alias resolves from the root, which gives every system the same single copy of zod.
    alias: {
      turnlog: source("."),
      "turnlog/worker": source("worker"),
      "turnlog/ai-sdk": source("ai-sdk"),
      "turnlog/mcp": source("mcp"),
      "turnlog/scripts": source("scripts"),
      zod: "zod",
    },
    define: { "process.env.NODE_ENV": '"production"' },
    // A CommonJS dependency of the Agents SDK requires a built-in module.
    banner: {
      js: /^(agents|think)$/.test(name) ? 'import{createRequire as $r}from"node:module";const require=$r("/");' : "",
    },
  });
  const output = (suffix: string): string => outputFiles.find(({ path }) => path.endsWith(suffix))?.text ?? "";
  return { code: output(".js"), sourceMap: output(".map") };
}
