// Runs a turn with a tool, and then `npm run smoke`, against `npm start`, with the demo model, so that it spends nothing.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { runToEnd, withDevServer } from "./dev-server.ts";

const root = dirname(import.meta.dirname);
const storage = mkdtempSync(join(tmpdir(), "turnlog-start-"));
process.on("exit", () => rmSync(storage, { recursive: true, force: true }));
for (const name of Object.keys(process.env))
  if (/_(API_KEY|BASE_URL)$|^API_TOKEN$/.test(name)) delete process.env[name];

await withDevServer(root, ["npm", "start", "--", "--persist-to", storage], async (url) => {
  assert.deepEqual(await (await fetch(`${url}/info`)).json(), { demo: true }, "Move .dev.vars and .env aside first.");
  assert.match(await (await fetch(url)).text(), /<title>turnlog playground/);
  const sum = { method: "POST", headers: { "Content-Type": "application/json" }, body: '{"content":"What is 2 + 3?"}' };
  const frames = await (await fetch(`${url}/chat/first`, sum)).text();
  assert.match(frames, /"type":"PostToolCall".*"name":"calculate"/);
  assert.match(frames, /"type":"PostConversation","reason":"completed"/);
  await runToEnd(root, ["npm", "run", "--silent", "smoke", "--", url]);
});
