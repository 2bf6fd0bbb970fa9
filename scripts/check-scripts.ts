// Runs a script with wrangler and in Node, in a project that has the package installed and no setting for scripts.
import assert from "node:assert/strict";
import { globSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { runToEnd, withDevServer } from "./dev-server.ts";

const AGENT = `
  import { Agent, tool } from "turnlog";
  import { scripts } from "turnlog/scripts";
  import { scriptedModel } from "turnlog/testing";
  const code = "return 2 * (await tools.answer())";
  const model = scriptedModel(({ messages }) =>
    messages.at(-1)?.role === "tool" ? messages.at(-1)?.content ?? "" : { toolCalls: [{ name: "run_script", arguments: { code } }] });
  const answer = tool({ name: "answer", description: "Gives 21", readOnly: true, handler: () => 21 });
  const createAgent = () => new Agent({ model, tools: [answer] }).use(scripts());`;

const IN_NODE = `${AGENT}
  import { testConversation } from "turnlog/testing";
  const { content } = await testConversation(createAgent).userMessage("Hi");
  if (content !== "42") throw new Error(content);`;

const WORKER = `${AGENT}
  import { ConversationObject, createApp } from "turnlog/worker";
  export class Conversation extends ConversationObject { createAgent = createAgent; }
  export default createApp({ binding: (env) => env.CONVERSATION, auth: () => ({ id: "user" }) });`;

async function checkTurn(url: string): Promise<void> {
  const response = await fetch(`${url}/chat/${crypto.randomUUID()}`, {
    method: "POST",
    headers: { "content-type": "application/json", accept: "application/json" },
    body: JSON.stringify({ content: "Hi" }),
  });
  assert.partialDeepStrictEqual(await response.json(), { reason: "completed", content: "42" });
}

/** Runs the worker at `main`, and then what a deploy would upload of it. */
export async function checkScriptsWithWrangler(project: string, main: string, outdir: string): Promise<void> {
  writeFileSync(join(project, main), WORKER);
  await withDevServer(project, ["wrangler", "dev", main], checkTurn);
  await runToEnd(project, ["wrangler", "deploy", main, "--dry-run", "--outdir", outdir]);
  const engines = globSync("*.wasm", { cwd: join(project, outdir) });
  assert.match(engines.join(), /^\w+-jspi\.wasm$/);
}

/** `settings` is the README's wrangler.toml. The project's worker and settings are overwritten. */
export async function checkScripts(
  project: string,
  settings: string,
  typeCheck: (file: string) => void,
): Promise<void> {
  writeFileSync(join(project, "scripts.ts"), IN_NODE);
  typeCheck("scripts.ts");
  await runToEnd(project, [process.execPath, "scripts.ts"]);
  writeFileSync(join(project, "wrangler.toml"), settings);
  await checkScriptsWithWrangler(project, "src/index.ts", "with-scripts");
}
