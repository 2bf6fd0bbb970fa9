// Runs the two workers of docs/skills.md as they are written, with wrangler, in a project that has the package installed.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { blocksOf } from "../test/support/manual.ts";
import { startProvider } from "../test/support/provider.ts";
import { runToEnd, withDevServer } from "./dev-server.ts";

const TOKEN = crypto.randomUUID();
const FOLDER = "Bundle a folder with wrangler";
const BUCKET = "Read skills from R2";
const FILES = {
  "refunds/SKILL.md": "\uFEFF---\r\nname: refunds\r\ndescription: Use when: asked\r\n---\r\nCheck the limits.\r\n",
  "refunds/references/limits.md": "At most 50 €.",
  "refunds/scripts/check.js": "This is not JavaScript.",
};

function write(path: string, text: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
}

/** The model loads the skill and one file, and replies with its instructions and the two results. */
async function checkTurn(url: string): Promise<void> {
  const response = await fetch(`${url}/chat/${crypto.randomUUID()}`, {
    method: "POST",
    headers: {
      "content-type": "application/json",
      accept: "application/json",
      authorization: `Bearer ${TOKEN}`,
      "x-user-id": "user-1",
    },
    body: JSON.stringify({ content: "Refund my order" }),
  });
  assert.match(
    await response.text(),
    /- refunds: Use when: asked.*Check the limits\..*scripts\/check\.js.*At most 50 €/,
  );
}

/** `settings` is the README's wrangler.toml. The project's worker and settings are overwritten. */
export async function checkSkills(project: string, settings: string): Promise<void> {
  const provider = await startProvider(({ body: { messages } }, reply) => {
    if (messages.at(-1)?.role === "tool") reply.text(messages.map(({ content }) => content).join(" "));
    else
      for (const file of [undefined, "references/limits.md"]) reply.toolCall("load_skill", { name: "refunds", file });
    reply.finish();
  });
  const at = (path: string): string => join(project, path);
  try {
    write(at(".dev.vars"), `API_TOKEN=${TOKEN}\nOPENAI_API_KEY=test\nOPENAI_BASE_URL=${provider.baseURL}`);
    for (const [path, text] of Object.entries(FILES)) write(at(`src/skills/${path}`), text);

    write(at("src/index.ts"), blocksOf("skills", FOLDER, "ts")[0]);
    write(at("wrangler.toml"), blocksOf("skills", FOLDER, "toml")[0] + settings);
    await withDevServer(project, ["wrangler", "dev"], checkTurn);
    await runToEnd(project, ["wrangler", "deploy", "--dry-run", "--outdir", "upload"]);
    for (const [path, text] of Object.entries(FILES))
      assert.equal(readFileSync(at(`upload/skills/${path}`), "utf8"), text);
    await withDevServer(project, ["wrangler", "dev", "upload/index.js", "--no-bundle"], checkTurn);

    write(at("src/index.ts"), blocksOf("skills", BUCKET, "ts")[0]);
    write(at("wrangler.toml"), settings + blocksOf("skills", BUCKET, "toml")[0]);
    for (const path of Object.keys(FILES)) {
      const put = ["put", `my-skills/support/${path}`, "--file", `src/skills/${path}`, "--local"];
      await runToEnd(project, ["wrangler", "r2", "object", ...put]);
    }
    await withDevServer(project, ["wrangler", "dev"], checkTurn);
  } finally {
    await provider.close();
  }
}
