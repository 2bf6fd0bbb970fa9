// Holds the order of the source's folders. The linter refuses cycles.
import { globSync, readFileSync } from "node:fs";
import { posix, sep } from "node:path";

/** A folder imports only from those before it. So the kernel imports no feature. */
export const FOLDERS: string[] = [
  "common",
  "tables",
  "kernel/events",
  "kernel/log",
  "models",
  "kernel/definition",
  "kernel",
  "features",
  "hosts/memory",
  "agent",
  "documents",
  "scripts",
  "search",
  "skills",
  "mcp",
  "ai-sdk",
  "protocols",
  "hosts/cloudflare",
  "worker",
  "sign-in",
  "client",
  "react",
  "playground",
  "testing",
  "app",
];

/** The innermost of `FOLDERS` that holds `path`, or else its top folder. */
function folderOf(path: string): string {
  const [top = "", second] = path.split("/");
  return FOLDERS.includes(`${top}/${second}`) ? `${top}/${second}` : top;
}

function isAllowed(file: string, specifier: string): boolean {
  const from = folderOf(file);
  if (/^turnlog(\/|$)/.test(specifier))
    return from === "app" || (from === "playground" && specifier.startsWith("turnlog/client"));
  if (specifier.startsWith("cloudflare:")) return ["hosts/cloudflare", "worker", "sign-in", "app"].includes(from);
  if (!specifier.startsWith(".")) return true;
  const to = folderOf(posix.join(posix.dirname(file), specifier));
  // The app is built as a user's is, on the package's exports, and the client runs in browsers.
  const last = from === "app" ? "" : from === "client" ? "kernel/log" : from;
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
