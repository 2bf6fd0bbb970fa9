import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { descsOf } from "../support/events.ts";
import { chatAt } from "../support/http.ts";
import { type Provider, startProvider } from "../support/provider.ts";
import { startWorker } from "../support/workerd.ts";
import { configured } from "./configured.ts";

const API_TOKEN = "a-token-for-this-test-alone-0123456789";
const QUESTIONS = ["Cost?", "Output?", "Wildlife?"];
let provider: Provider;
let worker: Awaited<ReturnType<typeof startWorker>>;

const timesAsked = (question: string) =>
  provider.requests.filter(({ body }) => body.messages.at(-1)?.content === question).length;

beforeAll(async () => {
  provider = await startProvider(({ body }, reply) => {
    const { role, content = "" } = body.messages.at(-1) ?? {};
    if (content === "Wildlife?" && timesAsked(content) === 1) return;
    if (!body.tools) reply.text(JSON.stringify({ finding: `On ${content}`, confidence: "high" }));
    else if (role === "user") for (const question of QUESTIONS) reply.toolCall("research", { question });
    else reply.text(body.messages.flatMap((m) => (m.role === "tool" ? JSON.parse(m.content).finding : [])).join(" "));
    reply.finish({ usage: { inputTokens: 100, outputTokens: 10 } });
  });
  const vars = { API_TOKEN, OPENAI_BASE_URL: provider.baseURL, OPENAI_MODEL: "test" };
  worker = await startWorker(configured("examples/research-agent/wrangler.toml", vars));
});
afterAll(async () => {
  await worker.close();
  await provider.close();
});

test("three researchers feed one report, and a restart asks again only for the one that was unfinished", async () => {
  const open = (id?: string) => chatAt(worker.url, { authorization: `Bearer ${API_TOKEN}` }, id);
  const lead = open();
  const told = async (type: string) => descsOf((await lead.json("GET", "/events")).events, type);
  const message = { id: "topic", content: "Tidal power" };
  await lead.post(message);
  await vi.waitUntil(async () => (await told("ToolCallReported")).length === 2 && timesAsked("Wildlife?"), 20_000);
  await worker.restart();

  expect(await lead.ask(message)).toMatchObject({ content: "On Cost? On Output? On Wildlife?" });
  expect(QUESTIONS.map(timesAsked)).toEqual([1, 1, 2]);
  const [{ child }] = await told("ToolCallSuspended");
  expect((await open(child).state()).messages[0].content).toBe("Cost?");
});
