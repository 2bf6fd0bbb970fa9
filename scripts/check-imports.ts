// Holds the order of the source's folders. The linter refuses cycles.
import { globSync, readFileSync } from "node:fs";
import { posix, sep } from "node:path";

/** A folder imports only from those before it. */
export const FOLDERS: string[] =
  "common events log models definition conversation features agent mcp ai-sdk protocols worker client react playground testing app".split(
    " ",
  );

function isAllowed(file: string, specifier: string): boolean {
  const [from = ""] = file.split("/");
  if (/^turnlog(\/|$)/.test(specifier))
    return from === "app" || (from === "playground" && specifier === "turnlog/client");
  if (specifier.startsWith("cloudflare:")) return from === "worker" || from === "app";
  if (!specifier.startsWith(".")) return true;
  const [to = ""] = posix.join(posix.dirname(file), specifier).split("/");
  // The app is built as a user's is, on the package's exports, and the client runs in browsers.
  const last = from === "app" ? "" : from === "client" ? "log" : from;
  return to === from || FOLDERS.slice(0, FOLDERS.indexOf(last) + 1).includes(to);
}

/** With `as`, all the files under `root` are held to that folder's rule. */
export function wrongImports(root: string, as?: string): string[] {
  return globSync("*/**/*.{ts,tsx}", { cwd: root }).flatMap((path) => {
    const file = path.replaceAll(sep, "/");
    const imports = readFileSync(posix.join(root, file), "utf8").matchAll(
      /^(?:import |(?:export .*|}) from ).*?"(.+)";$/gm,
    );
    return [...imports].flatMap(([, specifier = ""]) =>
      isAllowed(as ? `${as}/${file}` : file, specifier) ? [] : `${file} imports ${specifier}`,
    );
  });
}

if (import.meta.main) {
  for (const line of [...wrongImports("src"), ...wrongImports("examples", "app")]) {
    console.error(`${line}, against the order in docs/architecture.md.`);
    process.exitCode = 1;
  }
}
