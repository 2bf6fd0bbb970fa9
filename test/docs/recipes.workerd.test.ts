import { mkdirSync, writeFileSync } from "node:fs";
import { sign } from "hono/jwt";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { configured } from "../examples/configured.ts";
import { chatAt } from "../support/http.ts";
import { blocksOf } from "../support/manual.ts";
import { type Provider, startProvider } from "../support/provider.ts";
import { startWorker } from "../support/workerd.ts";

const JWT_SECRET = "a-secret-for-this-test-alone-0123456789";
const FOLDER = ".wrangler/recipes";
const sample = (page: string, heading: string, language = "ts") => blocksOf(page, heading, language)[0];
const [takeOverImports, takeOverSteps] = sample("teams", "A person takes over").split("declare const chat: Verbs;");

const OPERATORS = "Failed turns and costs for operators";

const FILES = {
  "job.ts": sample("jobs", "A job"),
  "hooks.ts": sample("recipes", "A job with a webhook"),
  "sub-agents.ts": sample("jobs", "Sub-agents"),
  "cap.ts": sample("money", "Cap each user"),
  "memory.ts": sample("recipes", "Memory across conversations"),
  "mirror.ts": sample("recipes", OPERATORS),
  "search.ts": sample("recipes", "Retrieval with sources"),
  "auth.ts": sample("recipes", "A person takes over"),
  "take-over.ts": `${takeOverImports} export async function takeOver(chat) {${takeOverSteps}}`,
  "feedback.ts": sample("recipes", "Feedback on a reply"),
  "import.ts": sample("recipes", "Move from the Agents SDK, or from useChat with your own database"),
  "wrangler.toml": sample("tutorial", "2. Write the agent", "toml") + sample("recipes", "A spend cap", "toml"),
};

let provider: Provider;
let worker: Awaited<ReturnType<typeof start>>;

/** The tutorial's configuration, with this class as its conversation. */
async function start(className: string) {
  const { vars, miniflare } = configured(`${FOLDER}/wrangler.toml`, { JWT_SECRET, OPENAI_BASE_URL: provider.baseURL });
  miniflare.durableObjects.CONVERSATION.className = className;
  const entry = "test/docs/recipes-worker.ts";
  return startWorker({ entry, vars, miniflare: { ...miniflare, d1Databases: ["DB"] } });
}

async function open(claims: object, id?: string, { url } = worker) {
  const token = await sign({ ...claims, exp: Math.floor(Date.now() / 1000) + 600 }, JWT_SECRET);
  return chatAt(url, { authorization: `Bearer ${token}` }, id);
}

const post = (path: string, body = {}, headers = {}) =>
  fetch(worker.url + path, { method: "POST", body: JSON.stringify(body), headers });
const database = () => worker.miniflare.getD1Database("DB");
const lastPrompt = () => JSON.stringify(provider.requests.at(-1)?.body.messages);

beforeAll(async () => {
  mkdirSync(FOLDER, { recursive: true });
  for (const [name, code] of Object.entries(FILES)) writeFileSync(`${FOLDER}/${name}`, code);
  provider = await startProvider(({ body }, reply) => {
    const { content = "" } = body.messages.at(-1) ?? {};
    if (content.startsWith("Fail")) return reply.fail(401, { error: { message: "Incorrect API key" } });
    const [, name, params] = /^call (\w+) (.*)/.exec(content) ?? [];
    if (name) reply.toolCall(name, params);
    else reply.text(`Read: ${content}`);
    reply.finish({ usage: { inputTokens: content === "Costly" ? 2_000_000 : 10, outputTokens: 1 } });
  });
  worker = await start("Conversation");
  for (const heading of ["Memory across conversations", "Feedback on a reply", OPERATORS])
    await (await database()).exec(sample("recipes", heading, "sql"));
});
afterAll(async () => {
  await worker?.close();
  await provider.close();
});

async function startJob() {
  const chat = await open({ sub: "artist" });
  const message = { id: "m1", content: 'call render {"scene":"harbour"}' };
  await chat.post(message);
  await vi.waitUntil(async () => (await chat.state()).suspendedCalls.length > 0, 20_000);
  const job = (await (await fetch(`${worker.url}/submitted`)).json()).at(-1);
  const deliver = async (signature = "right") =>
    (await post("/hooks/rendered", { job, url: "harbour.png" }, { "X-Signature": signature })).status;
  return { chat, message, deliver };
}

test("a signed webhook ends a job after a restart, and may be repeated", async () => {
  const { chat, message, deliver } = await startJob();
  await worker.restart();
  expect([await deliver("wrong"), await deliver(), await deliver()]).toEqual([401, 204, 204]);
  expect(await chat.ask(message)).toMatchObject({ content: 'Read: {"url":"harbour.png"}' });
});

test("the webhook of a cancelled job gets 409", async () => {
  const { chat, deliver } = await startJob();
  await chat.cancel();
  expect(await deliver()).toBe(409);
});

test("a sub-agent answers its parent, and the user can read its conversation", async ({ onTestFinished }) => {
  const site = await start("Delegating");
  onTestFinished(site.close);
  const chat = await open({ sub: "reader" }, undefined, site);
  const stream = await chat.stream('call research {"task":"Why tides?"}');
  const { desc } = await stream.until("ToolCallSuspended");
  await stream.all();
  expect((await chat.state()).messages.at(-1).content).toBe("Read: Read: Why tides?");
  const child = await open({ sub: "reader" }, desc.child, site);
  expect((await child.state()).messages[0].content).toBe("Why tides?");
});

test("the cap stops a user's other conversations, and nobody else's", async ({ onTestFinished }) => {
  const site = await start("Capped");
  onTestFinished(site.close);
  const ask = async (sub: string, content: string) => (await open({ sub }, undefined, site)).ask(content);
  expect(await ask("spender", "Costly")).toMatchObject({ reason: "completed" });
  await vi.waitUntil(async () => /limit/.test((await ask("spender", "More")).detail), 20_000);
  expect(await ask("spender", "More")).toMatchObject({ reason: "stopped", usage: { inputTokens: 0 } });
  expect(await ask("saver", "Hello")).toMatchObject({ reason: "completed" });
});

test("a memory reaches its owner's later conversations, until the one that made it is erased", async () => {
  const promptOf = async (sub: string) => (await open({ sub })).ask("Hello").then(lastPrompt);
  const first = await open({ sub: "drinker" });
  expect(await first.ask('call remember {"fact":"Likes tea"}')).toMatchObject({ reason: "completed" });
  expect(await promptOf("drinker")).toContain("Likes tea");
  expect(await promptOf("stranger")).not.toContain("Likes tea");
  await first.request("DELETE");
  await vi.waitUntil(async () => !(await promptOf("drinker")).includes("Likes tea"), 20_000);
});

test("the owner's passages reach the model, and become the reply's sources", async () => {
  const chat = await open({ sub: "shop" });
  const sources = [{ title: "Returns", url: "https://example.com/shop" }];
  expect((await chat.ask('call search {"query":"Returns"}')).content).toContain("Within 30 days.");
  expect((await chat.state()).messages.at(-1).sources).toEqual(sources);
});

test("staff take over a customer's conversation, and the model then reads what was said", async () => {
  const customer = await open({ sub: "customer" });
  const staff = await open({ sub: "staff-1", staffFor: "customer" }, customer.id);
  await customer.ask("Hello");
  expect((await customer.request("POST", "/pause")).status).toBe(403);
  await staff.request("POST", "/pause");
  expect(await customer.ask("My parcel is lost")).toMatchObject({ reason: "stopped" });
  expect((await customer.state()).paused).toBe(true);

  await post(`/take-over/customer/${customer.id}`);
  expect((await customer.state()).messages.at(-1)).toMatchObject({ role: "assistant", author: "staff-1" });
  expect(await customer.ask("Thanks")).toMatchObject({ reason: "completed" });
  expect(lastPrompt()).toMatch(/My parcel is lost.*I will look into this myself/);
});

test("a reply keeps its latest rating, and nothing else can be rated", async () => {
  const chat = await open({ sub: "critic" });
  await chat.ask("Hello");
  const [question, reply] = (await chat.state()).messages;
  const rate = async (owner: string, { seq }, good: boolean) =>
    (await post(`/rate/${owner}/${chat.id}`, { seq, good })).json();
  expect([await rate("critic", reply, true), await rate("critic", reply, false)]).toEqual(["rated", "rated"]);
  expect([await rate("critic", question, true), await rate("other", reply, true)]).toEqual(["not_found", "not_found"]);
  const rows = await (await database()).prepare("SELECT * FROM ratings").raw();
  expect(rows).toEqual([["critic", chat.id, reply.seq, 0]]);
});

test("operators see failed turns and costs in D1, and a redaction and an erasure reach the copies", async () => {
  const [failures, costs] = blocksOf("recipes", OPERATORS, "sql")[1].trim().split("\n");
  const rows = async (sql: string) =>
    (await (await database()).prepare(sql).all()).results.filter(({ user }) => user === "payer");
  const expectFailures = (messages: object) =>
    vi.waitFor(async () => {
      const found = await rows(failures);
      expect(Object.fromEntries(found.map((row) => [row.conversation, row.message]))).toEqual(messages);
      for (const { code } of found) expect(code).toBe("provider_auth");
    }, 20_000);
  const [one, two] = [await open({ sub: "payer" }, "one"), await open({ sub: "payer" }, "two")];
  for (const chat of [one, two]) await chat.ask("Costly");
  await one.ask({ id: "m1", content: "Fail with hunter2" });
  await two.ask("Fail too");
  await expectFailures({ one: "Fail with hunter2", two: "Fail too" });

  await worker.restart();
  await one.request("POST", "/redact", { messageId: "m1" });
  await expectFailures({ one: null, two: "Fail too" });
  await two.request("DELETE");
  await expectFailures({ one: null });
  expect(await rows(costs)).toEqual([{ user: "payer", usd: expect.closeTo(4) }]);
});

test("useChat's messages are imported once, with their files, and the chat goes on", async () => {
  const chat = await open({ sub: "mover" });
  const text = (text: string) => ({ type: "text", text });
  const file = {
    type: "file",
    mediaType: "text/csv",
    filename: "prices.csv",
    url: `data:text/csv;base64,${btoa("tea,3")}`,
  };
  const call = { type: "tool-add", toolCallId: "c1", state: "output-available", input: {}, output: 6 };
  const messages = [
    { id: "s", role: "system", parts: [text("Be brief")] },
    { id: "u1", role: "user", parts: [file] },
    { id: "a1", role: "assistant", parts: [{ type: "step-start" }] },
    { id: "u2", role: "user", parts: [text("Two teas?")] },
    { id: "a2", role: "assistant", parts: [{ type: "reasoning", text: "Hm" }, call, text("That is 6.")] },
  ];
  for (const _ of [1, 2]) expect((await post(`/import/mover/${chat.id}`, messages)).status).toBe(200);
  expect((await chat.state()).messages.map(({ id }) => id)).toEqual(["u1", "u2", "a2"]);
  expect(await chat.ask("Thanks")).toMatchObject({ reason: "completed" });
  expect(lastPrompt()).toMatch(/tea,3.*Two teas\?.*That is 6\./);
});
