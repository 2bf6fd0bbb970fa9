// Uses the package as its users will: installed outside the checkout, and running the README's example and the tutorial.
// The git install takes the last commit, and the tarball the working tree.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import manifest from "../package.json" with { type: "json" };
import { startProvider } from "../test/support/provider.ts";
import { checkScripts } from "./check-scripts.ts";
import { checkSignIn } from "./check-sign-in.ts";
import { checkSkills } from "./check-skills.ts";
import { checkTutorial } from "./check-tutorial.ts";
import { runToEnd, withDevServer } from "./dev-server.ts";
import { current, install, root, run, scratch, tarball } from "./packed.ts";

type Peer = keyof typeof manifest.peerDependencies;

const MCP_CLIENT = "@modelcontextprotocol/client";
const WORKERS_TYPES = "@cloudflare/workers-types";
const TOKEN = crypto.randomUUID();

const lowest = (peer: Peer): string => `${peer}@${manifest.peerDependencies[peer].replace("^", "")}`;

function readmeBlock(language: string): string {
  const readme = readFileSync(join(root, "README.md"), "utf8");
  const block = new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "ms").exec(readme)?.[1];
  assert.ok(block, `README.md has no ${language} block.`);
  return block;
}

function createProject(name: string, ...packages: string[]): string {
  const project = join(scratch, name);
  mkdirSync(join(project, "src"), { recursive: true });
  writeFileSync(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }));
  writeFileSync(join(project, "wrangler.toml"), readmeBlock("toml"));
  install(project, ...packages, current(WORKERS_TYPES));
  return project;
}

function typeCheck(project: string, file: string, options: object): void {
  const compilerOptions = { strict: true, noEmit: true, target: "es2024", module: "nodenext", ...options };
  writeFileSync(join(project, "tsconfig.json"), JSON.stringify({ compilerOptions, files: [file] }));
  run(project, "tsc");
}

function checkContents(project: string): void {
  const entries = readdirSync(join(project, "node_modules/turnlog"), { recursive: true, withFileTypes: true });
  const paths = entries.filter((entry) => entry.isFile()).map(({ parentPath, name }) => join(parentPath, name));
  const wanted =
    /\/turnlog\/(package\.json|LICENSE|\w+\.md|(docs|examples)\/[^.]*\.\w+|node_modules\/.*|dist\/(?!app\/).*(\.(js|d\.ts|wasm)|LICENSE))$/;
  assert.deepEqual(
    paths.filter((path) => !wanted.test(path.replaceAll("\\", "/"))),
    [],
  );
  // The manual's links must work where it is installed.
  const pages = paths.filter((path) => /turnlog.(docs.)?[\w-]+\.md$/.test(path));
  run(root, process.execPath, "scripts/check-docs.ts", ...pages);
  for (const peer of Object.keys(manifest.peerDependenciesMeta)) {
    assert.ok(!existsSync(join(project, "node_modules", peer)), `The optional peer ${peer} was installed.`);
  }
}

/** These entry points need nothing of Cloudflare's, in their code or in their types. */
function checkPortable(project: string): void {
  const source = `
    import { Agent } from "turnlog";
    import * as client from "turnlog/client";
    import { toolSearch } from "turnlog/search";
    import { skills } from "turnlog/skills";
    import { scriptedModel } from "turnlog/testing";
    const library = skills({ "greeting/SKILL.md": "---\\ndescription: How to greet\\n---\\nSay hello." });
    const { content } = await new Agent({ model: scriptedModel(["Hello"]) }).use(library).use(toolSearch()).userMessage("Hi");
    if (content !== "Hello" || Object.keys(client).length === 0) throw new Error(content);`;
  writeFileSync(join(project, "portable.ts"), source);
  typeCheck(project, "portable.ts", { lib: ["es2024", "dom"], types: [], skipLibCheck: false });
  run(project, process.execPath, "portable.ts");
}

function checkMcp(project: string): void {
  install(project, lowest(MCP_CLIENT));
  const source = `
    import { Agent } from "turnlog";
    import { mcp } from "turnlog/mcp";
    import { scriptedModel } from "turnlog/testing";
    new Agent({ model: scriptedModel([]) }).use(mcp({ url: "http://127.0.0.1/mcp" }));`;
  writeFileSync(join(project, "mcp.ts"), source);
  typeCheck(project, "mcp.ts", { lib: ["es2024", "dom"], types: [], skipLibCheck: true });
  run(project, process.execPath, "mcp.ts");
}

/** A provider's package brings the optional peers with it, and `ai` is not needed. */
function checkAiSdk(project: string): void {
  install(project, current("@ai-sdk/anthropic"));
  const source = `
    import { createAnthropic } from "@ai-sdk/anthropic";
    import { Agent } from "turnlog";
    import { aiSdkModel, aiSdkTools } from "turnlog/ai-sdk";
    const anthropic = createAnthropic({ apiKey: "test", baseURL: "http://127.0.0.1/v1" });
    const model = aiSdkModel(anthropic("claude-sonnet-5-5"), { contextWindow: 200_000 });
    new Agent({ model, tools: aiSdkTools({ search: anthropic.tools.webSearch_20250305() }) });`;
  writeFileSync(join(project, "ai-sdk.ts"), source);
  typeCheck(project, "ai-sdk.ts", { lib: ["es2024", "dom"], types: [], skipLibCheck: true });
  run(project, process.execPath, "ai-sdk.ts");
}

/** The hooks need React alone, in their code and in their types. */
function checkReact(project: string): void {
  install(project, current("react"), current("react-dom"), current("@types/react"), current("@types/react-dom"));
  const source = `
    import { createElement } from "react";
    import { renderToString } from "react-dom/server";
    import { useConversation } from "turnlog/react";
    const html = renderToString(createElement(() => useConversation("trip").status));
    if (html !== "idle") throw new Error(html);`;
  writeFileSync(join(project, "react.ts"), source);
  typeCheck(project, "react.ts", { lib: ["es2024", "dom"], types: [], skipLibCheck: false });
  run(project, process.execPath, "react.ts");
}

async function checkExample(project: string): Promise<void> {
  assert.match(readmeBlock("ts"), /OPENAI_BASE_URL/, "The example must let this check point it at loopback.");
  const withPage = `import { playground } from "turnlog/playground";
    import app from "./example.js";
    export * from "./example.js";
    export default app.get("/playground", playground());`;
  writeFileSync(join(project, "src/example.ts"), readmeBlock("ts"));
  writeFileSync(join(project, "src/index.ts"), withPage);
  for (const module of ["nodenext", "preserve"]) {
    typeCheck(project, "src/index.ts", { module, lib: ["es2024"], types: [WORKERS_TYPES], skipLibCheck: true });
  }
  const provider = await startProvider((request, reply) => {
    const last = request.body.messages.at(-1);
    if (last?.role === "tool") reply.text(`It is ${last.content}.`);
    else reply.toolCall("add", { a: 2, b: 3 });
    reply.finish();
  });
  writeFileSync(
    join(project, ".dev.vars"),
    `API_TOKEN=${TOKEN}\nOPENAI_API_KEY=test\nOPENAI_BASE_URL=${provider.baseURL}`,
  );
  await withDevServer(project, ["wrangler", "dev"], async (url) => {
    const json = { "content-type": "application/json", accept: "application/json" };
    const response = await fetch(`${url}/chat/first`, {
      method: "POST",
      headers: { ...json, authorization: `Bearer ${TOKEN}`, "x-user-id": "user-1" },
      body: JSON.stringify({ content: "What is 2 + 3?" }),
    });
    assert.partialDeepStrictEqual(await response.json(), { reason: "completed", content: "It is 5." });
    assert.match(await (await fetch(`${url}/playground`)).text(), /<title>turnlog playground/);
    await runToEnd(project, ["npx", "--no", "turnlog", "smoke", url], { TURNLOG_TOKEN: TOKEN });
  }).finally(() => provider.close());
}

run(root, "publint", "run", "--strict", tarball);

const sources = [
  ["tarball", tarball, lowest("hono"), lowest("zod")],
  ["git", `git+${pathToFileURL(root)}`, current("hono"), current("zod")],
] as const;
for (const [name, source, ...peers] of sources) {
  const project = createProject(name, source, ...peers);
  checkContents(project);
  checkPortable(project);
  await checkExample(project);
  checkReact(project);
  checkMcp(project);
  checkAiSdk(project);
  if (name === "tarball") {
    const options = {
      page: { lib: ["es2024", "dom"], types: [], skipLibCheck: false },
      worker: { lib: ["es2024"], types: [WORKERS_TYPES], skipLibCheck: true },
    };
    await checkSignIn(project, readmeBlock("toml"), (file, place) => typeCheck(project, file, options[place]));
    await checkSkills(project, readmeBlock("toml"));
    await checkScripts(project, readmeBlock("toml"), (file) => typeCheck(project, file, options.page));
  }
  console.log(`Installed from ${name} with ${peers.join(" and ")}: the README's example ran a turn on workerd.`);
}
await checkTutorial();
