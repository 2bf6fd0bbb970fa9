import { createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { type Provider, startProvider } from "../support/provider.ts";
import { say, until } from "../worker/object/harness.ts";
import { startKillable } from "../worker/object/killable.ts";
import { configured } from "./configured.ts";

const WEBHOOK_SECRET = "a secret for this test";
const replies: { key: unknown; body: unknown }[] = [];
/** The chat service. It is down for the first reply. */
const service = createServer(async (request, response) => {
  const count = replies.push({ key: request.headers["idempotency-key"], body: await json(request) });
  response.writeHead(count === 1 ? 503 : 204).end();
});
let provider: Provider;
let worker: Awaited<ReturnType<typeof startKillable>>;

beforeAll(async () => {
  provider = await startProvider(({ index }, reply) => (index === 0 ? reply.text("Half") : say(reply, "Whole.")));
  await once(service.listen(0, "127.0.0.1"), "listening");
  const REPLY_URL = `http://127.0.0.1:${(service.address() as AddressInfo).port}`;
  const vars = { WEBHOOK_SECRET, REPLY_URL, OPENAI_BASE_URL: provider.baseURL, OPENAI_MODEL: "test" };
  worker = await startKillable(configured("examples/webhook-bot/wrangler.toml", vars));
});
afterAll(async () => {
  await worker.close();
  service.close();
  await provider.close();
});

async function deliver(delivery: object | string, secret = WEBHOOK_SECRET) {
  const body = typeof delivery === "string" ? delivery : JSON.stringify(delivery);
  const headers = { "x-signature": createHmac("sha256", secret).update(body).digest("hex") };
  return (await fetch(`${worker.url}/webhook`, { method: "POST", headers, body })).status;
}

test("a delivery that is forged or malformed is refused", async () => {
  expect(await deliver({ id: "one", thread: "general", text: "Hello" }, "a guess")).toBe(401);
  expect(await deliver("{")).toBe(400);
  expect(await deliver({ id: "one" })).toBe(400);
  expect(await deliver({ id: "one", thread: "general", text: " " })).toBe(400);
});

test("a delivery that comes twice and is killed in mid-turn runs one turn and posts its reply", async () => {
  const delivery = { id: "one", thread: "general", text: "Hello" };
  expect(await Promise.all([deliver(delivery), deliver(delivery)])).toEqual([202, 202]);
  await until(() => provider.requests.length === 1);
  await worker.kill();
  await worker.start();

  await until(() => replies.length === 2);
  const reply = { key: "one", body: { thread: "general", text: "Whole." } };
  expect(replies).toEqual([reply, reply]);

  expect(await deliver(delivery)).toBe(202);
  await deliver({ id: "two", thread: "general", text: "And then?" });
  await until(() => replies.some(({ key }) => key === "two"));
  expect(provider.requests).toHaveLength(3);
  const history = provider.requests[2]?.body.messages.slice(1).map(({ content }) => content);
  expect(history).toEqual(["Hello", "Whole.", "And then?"]);
});
