// How long after a message the model is asked, with five slow MCP servers and with none.
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { App, type Conversation } from "../app.ts";
import { bundle } from "../bundle.ts";
import { providerEvents } from "../provider.ts";
import { serve } from "../serve.ts";
import { systems } from "../systems.ts";
import { median } from "./rounds.ts";

const SERVER_MS = 500;
const TOOLS = Array.from({ length: 10 }, (_, index) => ({
  name: `search_${index}`,
  description: "Finds the records that match a query.",
  inputSchema: { type: "object", properties: { query: { type: "string" } }, required: ["query"] },
}));

const CASES = [
  { title: "No server", servers: 0, ttlMs: 0 },
  { title: "No server, and 50 tools of the agent's own", servers: 0, ttlMs: 0, ownTools: 50 },
  { title: "Five servers", servers: 5, ttlMs: 3_600_000 },
  { title: "Five servers, whose lists are stale", servers: 5, ttlMs: 0 },
];
const TURNS = ["First turn", "Later turn", "After a restart", "Another new conversation"];

/** Returns a table of the median times, in milliseconds. */
export async function measureMcp(rounds: number): Promise<string> {
  let delayMs = 0;
  let lists = 0;
  let paths = 0;
  const served = await serve(async (body, response) => {
    const { id, method } = JSON.parse(body);
    await setTimeout(delayMs);
    const isList = method === "tools/list";
    const fields = isList ? { tools: TOOLS } : { supportedVersions: ["2026-07-28"], capabilities: { tools: {} } };
    const result = { resultType: "complete", ttlMs: 0, cacheScope: "private", ...fields };
    response.end(`data: ${JSON.stringify({ jsonrpc: "2.0", id, result })}\n\n`);
    if (isList) lists++;
  });
  const system = systems.find(({ id }) => id === "turnlog");
  assert(system);
  const app = await new App(system).start({ code: (await bundle("mcp")).code });

  const timeTurn = async (conversation: Conversation, expectedLists: number): Promise<number> => {
    lists = 0;
    const sentAt = performance.now();
    const asked = once(providerEvents, "request").then(() => performance.now() - sentAt);
    const [elapsed] = await Promise.all([asked, conversation.turn({ deltas: 20 })]);
    while (lists < expectedLists) await setTimeout(10);
    await app.workerd.settle(20);
    assert.equal(lists, expectedLists, "The servers were asked for the wrong number of lists");
    return elapsed;
  };
  const timeCase = async ({ servers, ttlMs, ownTools = 0 }: (typeof CASES)[number]): Promise<number[]> => {
    // Each round has new addresses, because an isolate remembers the lists that it has fetched.
    const setup = [new URL(served).port, servers, ttlMs, ownTools, paths++].join("-");
    const conversation = app.conversation(`${setup}-first`);
    const refreshed = ttlMs === 0 ? servers : 0;
    const times = [await timeTurn(conversation, servers), await timeTurn(conversation, refreshed)];
    await fetch(`${app.workerd.url}/restart`);
    times.push(await timeTurn(conversation, refreshed));
    return [...times, await timeTurn(app.conversation(`${setup}-second`), refreshed)];
  };

  for (let round = 0; round < 10; round++) for (const each of CASES) await timeCase(each);
  delayMs = SERVER_MS;
  const samples = CASES.map((): number[][] => []);
  for (let round = 0; round < rounds; round++)
    for (const [index, each] of CASES.entries()) samples[index]?.push(await timeCase(each));
  app.workerd.stop();

  const rows = CASES.map(({ title }, index) => [
    title,
    ...TURNS.map((_, turn) => median(samples[index]?.map((times) => times[turn] ?? 0) ?? []).toFixed(1)),
  ]);
  const header = ["Milliseconds until the model is asked", ...TURNS];
  return [header, header.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}
