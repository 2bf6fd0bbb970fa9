// Builds src/playground/page into src/playground/built.js. The package's build, wrangler and the tests run it.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { build } from "esbuild";

const page = fileURLToPath(new URL("../src/playground/page", import.meta.url));
export const BUILT = join(page, "..", "built.js");

/** The packages in the page travel with it, so their licences do. */
function licencesOf(inputs) {
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const texts = [...folders].sort().map((folder) => {
    const file = readdirSync(resolve(page, folder)).find((name) => /^licen[cs]e/i.test(name));
    return `${folder.split("node_modules/").at(-1)}\n${readFileSync(resolve(page, folder, file), "utf8").trim()}`;
  });
  // HTML's parser changes line ends before the script is hashed.
  return `/*\n${texts.join("\n\n").replaceAll("\r", "").replaceAll("*/", "* /")}\n*/`;
}

export default async function buildPlayground() {
  const { outputFiles, metafile } = await build({
    absWorkingDir: page,
    entryPoints: ["main.tsx", "styles/main.css"],
    outdir: "out",
    bundle: true,
    loader: { ".woff2": "dataurl" },
    minify: true,
    legalComments: "none",
    format: "esm",
    target: "es2024",
    metafile: true,
    write: false,
  });
  const [code, STYLE] = [".js", ".css"].map((end) => outputFiles.find(({ path }) => path.endsWith(end)).text);
  const SCRIPT = code + licencesOf(Object.keys(metafile.inputs));
  if (/<\/?script[\s/>]/i.test(SCRIPT))
    throw new Error("The page's script holds a script tag, so it cannot be inline.");
  const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
  const POLICY = [
    "default-src 'none'",
    `script-src ${hash(SCRIPT)}`,
    `style-src ${hash(STYLE)}`,
    "img-src blob: data:",
    "font-src data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join("; ");
  const ICON = `data:image/svg+xml;base64,${readFileSync(join(page, "icon.svg"), "base64")}`;
  const text = Object.entries({ SCRIPT, STYLE, ICON, POLICY })
    .map(([name, value]) => `export const ${name} = ${JSON.stringify(value)};\n`)
    .join("");
  // The dev server builds again whenever the file is written, and may read it at any time.
  if (existsSync(BUILT) && readFileSync(BUILT, "utf8") === text) return;
  writeFileSync(`${BUILT}.${process.pid}`, text);
  renameSync(`${BUILT}.${process.pid}`, BUILT);
}

if (import.meta.url === pathToFileURL(process.argv[1]).href) await buildPlayground();
