// The command that the suite starts for each scenario, all at once. It hands the scenario to `main.ts`, so that the
// package is loaded once and not forty times.
import { request } from "node:http";

const [driver = "", url] = process.argv.slice(2);
const { MCP_CONFORMANCE_SCENARIO: name, MCP_CONFORMANCE_CONTEXT: context = "{}" } = process.env;

request(driver, { method: "POST" }, (response) => {
  process.exitCode = response.statusCode === 200 ? 0 : 1;
  response.pipe(process.stderr);
}).end(JSON.stringify({ ...JSON.parse(context), name, url }));
