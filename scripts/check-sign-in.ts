// Runs the worker of docs/mcp-sign-in.md with wrangler, in a project that has the package and the MCP client installed.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { blocksOf } from "../test/support/manual.ts";
import { runToEnd, withDevServer } from "./dev-server.ts";

const TITLE = "Let users sign in to an MCP server";
const TOKEN = crypto.randomUUID();

/** What the page leaves to its reader. No turn runs, so neither the model nor the MCP server is reached. */
const DECLARED = `
  import { scriptedModel } from "turnlog/testing";
  import { tokenAuth } from "turnlog/worker";
  const model: Model = scriptedModel([]), auth: Auth<Env> = tokenAuth(() => "${TOKEN}");`;

function clientFor(url: string): string {
  return `
    import { createSignInClient } from "turnlog/client/sign-in";
    const headers = { authorization: "Bearer ${TOKEN}", "x-user-id": "user-1" };
    const connections = await createSignInClient({ url: "${url}", headers }).list();
    if (connections.length !== 0) throw new Error("A new user has connections.");`;
}

/** `settings` is the README's wrangler.toml. The project's worker and settings are overwritten. */
export async function checkSignIn(
  project: string,
  settings: string,
  typeCheck: (file: string, place: "worker" | "page") => void,
): Promise<void> {
  const worker = blocksOf("mcp-sign-in", TITLE, "ts")[0].replace(/^declare .*$/m, DECLARED);
  writeFileSync(join(project, "src/index.ts"), worker);
  writeFileSync(join(project, "wrangler.toml"), settings + blocksOf("mcp-sign-in", TITLE, "toml")[0]);
  typeCheck("src/index.ts", "worker");
  await withDevServer(project, ["wrangler", "dev"], async (url) => {
    writeFileSync(join(project, "sign-in.ts"), clientFor(url));
    typeCheck("sign-in.ts", "page");
    await runToEnd(project, [process.execPath, "sign-in.ts"]);
  });
}
