// Runs the client scenarios of MCP's official conformance suite against turnlog, on loopback. Arguments, such as
// `--scenario tools_call --spec-version 2026-07-28 --verbose`, go to the suite in place of `--requirements 2026-07-28`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { play, type Scenario } from "./driver.ts";

const SUITE = "node_modules/@modelcontextprotocol/conformance/dist/index.js";
/**
 * The suite scores only the requests that it sees, so this script also fails if a conversation does not complete. That
 * is expected where the issuer is wrong on purpose, and for the extensions that turnlog lacks.
 */
const MAY_FAIL =
  /^auth\/(iss-(supported-missing|wrong-issuer|unexpected|normalized)|client-credentials|enterprise|wif)/;

const given = process.argv.slice(2);
// Many scenarios make the agent fail on purpose, so its log lines are shown only for a run with arguments.
if (given.length === 0) console.error = () => {};

const failures: string[] = [];
async function run(body: string): Promise<string | undefined> {
  const scenario: Scenario = JSON.parse(body);
  try {
    await play(scenario);
    return undefined;
  } catch (error) {
    if (!MAY_FAIL.test(scenario.name)) failures.push(`${scenario.name}: ${error}`);
    return `${error}`;
  }
}

const driver = createServer(async (request, response) => {
  const problem = await run(await text(request));
  response.writeHead(problem ? 500 : 200).end(problem);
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
for (const failure of failures) console.log(`The conversation did not complete in ${failure}`);
process.exit(failures.length > 0 ? 1 : (code ?? 1));
