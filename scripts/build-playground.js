// Builds the playground into .assets/, or into the folder that is named. wrangler runs it before `dev` and `deploy`.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const source = fileURLToPath(new URL("../src/app/playground", import.meta.url));
const outdir = resolve(process.argv[2] ?? fileURLToPath(new URL("../.assets", import.meta.url)));

const { outputFiles } = await build({
  absWorkingDir: source,
  entryPoints: ["main.tsx", "styles/main.css", "public/index.html", "public/icon.svg", "public/_headers"],
  entryNames: "[name]",
  loader: { ".html": "copy", ".svg": "copy", "": "copy" },
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2024",
  write: false,
});

mkdirSync(outdir, { recursive: true });
for (const { path, contents } of outputFiles) {
  // The dev server reloads whenever a file here is written, so one that has not changed is left alone.
  if (!existsSync(path) || !readFileSync(path).equals(contents)) writeFileSync(path, contents);
}
