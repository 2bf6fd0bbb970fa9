// Builds the package into dist/. Plain JavaScript, because `npm install` runs it on any Node.
import { execSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import { build } from "esbuild";
import buildEngine, { ENGINES } from "./build-engine.js";
import buildPlayground, { BUILT } from "./build-playground.js";

rmSync("dist", { recursive: true, force: true });
execSync("tsc -p tsconfig.build.json", { stdio: "inherit" });
await buildPlayground();
copyFileSync(BUILT, "dist/playground/built.js");
await buildEngine();
for (const path of ENGINES) copyFileSync(`src/${path}`, `dist/${path}`);
// The built engines are copies of quickjs-wasi's, so its licence travels with them.
copyFileSync("node_modules/quickjs-wasi/LICENSE", "dist/scripts/sandbox/LICENSE");
await build({
  entryPoints: ["scripts/smoke/main.ts"],
  outfile: "dist/bin.js",
  bundle: true,
  packages: "external",
  platform: "node",
  format: "esm",
});
