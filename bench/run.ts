// The entry point. It installs the peers before it loads anything that imports them.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { URL } from "node:url";

if (!existsSync(new URL("node_modules/.package-lock.json", import.meta.url))) {
  // npm writes to standard error here, so that standard output holds only the tables.
  execFileSync("npm", ["ci", "--no-audit", "--no-fund"], { cwd: import.meta.dirname, stdio: ["ignore", 2, 2] });
}
await import("./main.ts");
