import { Response } from "miniflare";
import { expect, onTestFinished, test } from "vitest";
import { chatAt } from "../support/http.ts";
import { sized } from "../support/long.ts";
import { startProvider } from "../support/provider.ts";
import { say } from "../worker/object/harness.ts";
import { AUTH, useShipped } from "./shipped.ts";

const API_TOKEN = "token";
const MODEL = { OPENAI_API_KEY: "sk-test-key", OPENAI_MODEL: "test" };

/** Takes every request that the worker makes, so that none leaves this process. */
function intercepted() {
  const urls: string[] = [];
  const outboundService = ({ url }: { url: string }) => {
    urls.push(url);
    return Response.json({ error: { message: "Intercepted" } }, { status: 400 });
  };
  return { urls, miniflare: { outboundService } };
}

async function useProvider() {
  const provider = await startProvider((_, reply) => say(reply));
  onTestFinished(() => provider.close());
  return { provider, vars: { API_TOKEN, ...MODEL, OPENAI_BASE_URL: provider.baseURL } };
}

const UNCONFIGURED = [
  ["nothing", {}, /API_TOKEN.*OPENAI_API_KEY/],
  ["no token", MODEL, /^Set the secret API_TOKEN: `wrangler secret put API_TOKEN`, or locally in \.dev\.vars\.$/],
  ["no provider", { API_TOKEN }, /^Set the secret OPENAI_API_KEY/],
  ["no model", { API_TOKEN, OPENAI_API_KEY: "sk-test-key" }, /^Set OPENAI_MODEL/],
  ["a window that is no number", { API_TOKEN, ...MODEL, OPENAI_CONTEXT_WINDOW: "128k" }, /^Set OPENAI_CONTEXT_WINDOW/],
];

test.each(sized(UNCONFIGURED.slice(0, 1), UNCONFIGURED))(
  "deployed with %s, it refuses and says what to set",
  async (_, vars, message) => {
    const { urls, miniflare } = intercepted();
    const worker = await useShipped(vars, miniflare);
    const response = await chatAt(worker.url, AUTH).post("Hello");

    expect(response.status).toBe(503);
    expect(await response.json()).toEqual({
      error: { code: "not_configured", message: expect.stringMatching(message) },
    });
    expect(urls).toEqual([]);
  },
);

const ADDRESSES = [
  [undefined, "https://api.openai.com/v1/responses"],
  ["https://eu.api.openai.com/v1", "https://eu.api.openai.com/v1/responses"],
  ["https://api.openai.com.example/v1", "https://api.openai.com.example/v1/chat/completions"],
];

test.each(sized(ADDRESSES.slice(0, 1), ADDRESSES))("with the address %s, it asks %s", async (address, url) => {
  const { urls, miniflare } = intercepted();
  const worker = await useShipped({ API_TOKEN, ...MODEL, ...(address && { OPENAI_BASE_URL: address }) }, miniflare);
  await chatAt(worker.url, AUTH).ask("Hello");

  // The second request is the first without the fields that turnlog added.
  expect(urls).toEqual([url, url]);
});

test("with a token set it needs that token, even locally, and gives the provider its key, tools and notes", async () => {
  const { provider, vars } = await useProvider();
  const worker = await useShipped({ ...vars, LOCAL_DEV: "true" });
  expect((await chatAt(worker.url).post("Hello")).status).toBe(401);

  const chat = chatAt(worker.url, AUTH);
  await chat.json("PUT", "/stores/notes", ["launch on Friday"]);
  expect(await chat.ask("Hello")).toMatchObject({ reason: "completed", content: "Done." });
  const [request] = provider.requests;
  expect(request).toMatchObject({ url: "/v1/chat/completions", headers: { authorization: "Bearer sk-test-key" } });
  expect(request?.body.tools).toHaveLength(12);
  expect(request?.body.messages.at(-1)?.content).toContain('["launch on Friday"]');
});

test("the rate limiter stops one user's turns, and neither their reading nor another user", async () => {
  const { vars } = await useProvider();
  const worker = await useShipped(vars);
  const chat = chatAt(worker.url, AUTH);
  // The limit is 100 a minute, and a new minute may begin on the way.
  let accepted = 0;
  let response = await chat.post({ id: "one", content: "Hello" });
  for (; response.status === 202 && accepted <= 500; accepted++) {
    await response.text();
    response = await chat.post({ id: "one", content: "Hello" });
  }

  expect(accepted).toBeGreaterThanOrEqual(100);
  expect([response.status, response.headers.has("retry-after")]).toEqual([429, true]);
  expect((await chat.request("GET")).status).toBe(200);
  expect((await chatAt(worker.url, { ...AUTH, "x-user-id": "other" }).post("Hello")).status).toBe(202);
});
