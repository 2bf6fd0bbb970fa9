import { builtinModules } from "node:module";
import { join } from "node:path";
import { build } from "esbuild";

/** A worker as one module. */
export interface Bundle {
  code: string;
  sourceMap: string;
}

/** Bundles `workers/<name>.ts`, with the export conditions that wrangler uses. */
export async function bundle(name: string, minify = true): Promise<Bundle> {
  const { outputFiles } = await build({
    absWorkingDir: join(import.meta.dirname, ".."),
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
    external: ["cloudflare:*", "node:*", ...builtinModules],
    // An alias resolves from the root, which gives every system the same single copy of zod.
    alias: { turnlog: "./src/index.ts", "turnlog/worker": "./src/worker/index.ts", zod: "zod" },
    define: { "process.env.NODE_ENV": '"production"' },
    // A CommonJS dependency of the Agents SDK requires a built-in module.
    banner: { js: name === "agents" ? 'import{createRequire as $r}from"node:module";const require=$r("/");' : "" },
  });
  const output = (suffix: string): string => outputFiles.find(({ path }) => path.endsWith(suffix))?.text ?? "";
  return { code: output(".js"), sourceMap: output(".map") };
}
