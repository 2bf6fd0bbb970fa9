// Runs the client scenarios of MCP's official conformance suite against turnlog, on loopback. Arguments, such as
// `--scenario tools_call --spec-version 2026-07-28 --verbose`, go to the suite in place of `--requirements 2026-07-28`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { play } from "./driver.ts";

const SUITE = "node_modules/@modelcontextprotocol/conformance/dist/index.js";

const given = process.argv.slice(2);
// Many scenarios make the agent fail on purpose, so its log lines are shown only for a run with arguments.
if (given.length === 0) console.error = () => {};

const driver = createServer((request, response) => {
  text(request)
    .then((body) => play(JSON.parse(body)))
    .then(
      () => response.end(),
      (error: unknown) => response.writeHead(500).end(`${error}`),
    );
});
await once(driver.listen(0, "127.0.0.1"), "listening");
const address = driver.address();
if (!address || typeof address === "string") throw new Error("The driver has no port.");

// The suite splits its command at spaces, so the paths are relative to the project's root.
const command = `node scripts/conformance/relay.ts http://127.0.0.1:${address.port}`;
const selection = given.length > 0 ? given : ["--requirements", "2026-07-28"];
const suite = spawn(
  process.execPath,
  ["--import", "./scripts/conformance/loopback.ts", SUITE, "client", "--command", command, ...selection],
  { cwd: join(import.meta.dirname, "../.."), stdio: "inherit" },
);
const [code] = await once(suite, "exit");
process.exit(code ?? 1);
