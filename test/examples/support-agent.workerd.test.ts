import { readFileSync } from "node:fs";
import { sign } from "hono/jwt";
import { afterAll, beforeAll, expect, test } from "vitest";
import { chatAt } from "../support/http.ts";
import { type Provider, startProvider } from "../support/provider.ts";
import { startWorker } from "../support/workerd.ts";
import { configured } from "./configured.ts";

const JWT_SECRET = "a secret for this test";
let provider: Provider;
let worker: Awaited<ReturnType<typeof startWorker>>;

beforeAll(async () => {
  provider = await startProvider(({ body }, reply) => {
    const said = body.messages.at(-1)?.content;
    if (said === "Refund order 7") reply.toolCall("refund", { order: "7", cents: 1_250 });
    else reply.text("Done.");
    reply.finish({ usage: { inputTokens: 100, outputTokens: said === "Write a book" ? 99_900 : 10 } });
  });
  const vars = { JWT_SECRET, OPENAI_BASE_URL: provider.baseURL, OPENAI_MODEL: "test" };
  worker = await startWorker(configured("examples/support-agent/wrangler.toml", vars));
  const schema = readFileSync(new URL("../../examples/support-agent/schema.sql", import.meta.url), "utf8");
  await (await worker.miniflare.getD1Database("DB")).exec(schema);
});
afterAll(async () => {
  await worker.close();
  await provider.close();
});

async function chatOf(claims: object, id?: string) {
  const token = await sign({ ...claims, exp: Math.floor(Date.now() / 1_000) + 3_600 }, JWT_SECRET, "HS256");
  return chatAt(worker.url, { authorization: `Bearer ${token}` }, id);
}

async function refunds() {
  const database = await worker.miniflare.getD1Database("DB");
  return (await database.prepare("SELECT * FROM refunds").all()).results;
}

test("the customer cannot approve a refund, and a staff member can after a restart", async () => {
  const customer = await chatOf({ sub: "customer-1" });
  const staff = await chatOf({ sub: "staff-1", role: "staff", customer: "customer-1" }, customer.id);
  const stranger = await chatOf({ sub: "customer-2", customer: "customer-1" }, customer.id);
  const { reason, pendingCalls } = await customer.ask("Refund order 7");
  const path = `/calls/${pendingCalls[0].id}`;
  expect(reason).toBe("waiting");

  expect((await customer.request("POST", path, { approved: true })).status).toBe(403);
  expect((await stranger.request("POST", path, { approved: true })).status).toBe(404);
  expect(await refunds()).toEqual([]);

  await worker.restart();
  expect(await staff.json("POST", path, { approved: true })).toMatchObject({ reason: "completed" });
  await staff.json("POST", path, { approved: true });
  expect(await refunds()).toEqual([{ id: pendingCalls[0].id, customer: "customer-1", order_id: "7", cents: 1_250 }]);
});

test("a staff member takes over, replies and hands back, and the customer can do none of that", async () => {
  const customer = await chatOf({ sub: "customer-3" });
  const staff = await chatOf({ sub: "staff-1", role: "staff", customer: "customer-3" }, customer.id);
  const reply = { messages: [{ role: "assistant", author: "staff-1", content: "It ships today." }] };
  await customer.ask("Hello");
  expect((await customer.request("POST", "/pause")).status).toBe(403);
  expect((await customer.request("POST", "/messages", reply)).status).toBe(403);

  await staff.json("POST", "/pause");
  const asked = provider.requests.length;
  await customer.ask("Where is my order?");
  await staff.json("POST", "/messages", reply);
  expect((await customer.state()).messages.at(-1)).toMatchObject(reply.messages[0]);
  expect((await customer.request("POST", "/resume")).status).toBe(403);
  expect(provider.requests).toHaveLength(asked);

  await staff.json("POST", "/resume");
  expect(await customer.ask("Thanks")).toMatchObject({ reason: "completed" });
  expect(JSON.stringify(provider.requests.at(-1)?.body.messages)).toContain("It ships today.");
});

test("the cap spans a user's conversations, and spares other users", async () => {
  const ask = async (sub: string, content: string) => (await chatOf({ sub })).ask(content);
  expect(await ask("heavy", "Write a book")).toMatchObject({ reason: "completed" });
  expect(await ask("heavy", "Write a book")).toMatchObject({ reason: "completed" });
  const asked = provider.requests.length;

  expect(await ask("heavy", "Hello")).toMatchObject({
    reason: "stopped",
    detail: "Today's spending limit has been reached.",
  });
  expect(provider.requests).toHaveLength(asked);
  expect(await ask("light", "Hello")).toMatchObject({ reason: "completed" });
});
