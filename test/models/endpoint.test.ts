import { expect, onTestFinished, test, vi } from "vitest";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { responsesModel } from "../../src/models/responses/model.ts";
import { ask, BASICS, serve } from "./support.ts";

test("nothing is taken from the environment", async () => {
  const { model, provider } = await serve((_, reply) => reply.finish(), { apiKey: " " });
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const name of ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"]) vi.stubEnv(`OPENAI_${name}`, "leaked");
  vi.stubEnv("OPENAI_BASE_URL", `${provider.baseURL}/leaked`);
  vi.stubEnv("OPENAI_CUSTOM_HEADERS", "x-custom: leaked");

  await ask(chatCompletionsModel({ ...BASICS, baseURL: provider.baseURL }));
  await ask(model);
  expect(JSON.stringify(provider.requests)).not.toContain("leaked");
  expect(provider.requests.map(({ headers }) => headers.authorization)).toEqual([undefined, undefined]);
});

test.each([
  [undefined, "turnlog"],
  [{ "User-Agent": "my-app/2" }, "my-app/2"],
])("a request with the headers %j says that it is from %s", async (headers, name) => {
  const { model, provider } = await serve((_, reply) => reply.finish(), { headers });
  await ask(model);
  expect(provider.requests[0].headers["user-agent"]).toBe(name);
});

test.each([
  ["https://llm.example/v1", "https://llm.example/v1"],
  [" https://llm.example/v1/\n", "https://llm.example/v1"],
  ["https://llm.example/v1/chat/completions/", "https://llm.example/v1"],
  ["https://llm.example/v1/responses", "https://llm.example/v1"],
  ["https://llm.example", "https://llm.example"],
  [" ", "https://api.openai.com/v1"],
  [undefined, "https://api.openai.com/v1"],
])("the address %j means %s", async (baseURL, base) => {
  const fetch = vi.fn(async (_url: string) => new Response(""));
  await ask(chatCompletionsModel({ ...BASICS, baseURL, fetch }));
  await ask(responsesModel({ ...BASICS, baseURL, fetch }));
  expect(fetch.mock.calls.map(([url]) => url)).toEqual([`${base}/chat/completions`, `${base}/responses`]);
});

test("models that run together each send their own key and headers", async () => {
  const { provider } = await serve(({ headers }, reply) => {
    reply.text(`${headers.authorization} ${headers["x-team"]}`);
    reply.finish();
  });
  const model = (options: object) => chatCompletionsModel({ ...BASICS, baseURL: provider.baseURL, ...options });
  const outcomes = await Promise.all([
    ask(model({ apiKey: "one\n", headers: { "X-Team": "a" } })),
    ask(model({ apiKey: "Bearer two", headers: { "X-Team": "a" } }), { settings: { headers: { "x-team": "b" } } }),
    ask(model({ headers: { "X-Team": undefined } })),
  ]);
  expect(outcomes.map(({ content }) => content)).toEqual(["Bearer one a", "Bearer two b", "undefined undefined"]);
});

test("a redirect is not followed, so the key goes nowhere else", async () => {
  const elsewhere = await serve((_, reply) => reply.finish());
  const { model } = await serve((_, reply) => reply.fail(307, "", { location: elsewhere.provider.baseURL }), {
    apiKey: "key",
  });
  expect((await ask(model)).error).toMatchObject({ retryable: false, message: expect.stringContaining("`baseURL`") });
  expect(elsewhere.provider.requests).toEqual([]);
});

test.each([
  [{ baseURL: "localhost:11434/secret" }, "provider_rejected", "`baseURL`"],
  [{ apiKey: "secret\nkey" }, "provider_auth", "API key"],
  [{ apiKey: "“secret”" }, "provider_auth", "API key"],
  [{ headers: { "x-key": "secret\nkey" } }, "provider_rejected", "`headers`"],
  [{ baseURL: "", apiKey: "" }, "provider_auth", "`apiKey`"],
])("%j fails at once, naming the option and not its value", async (options, code, hint) => {
  const fetch = vi.fn();
  vi.stubGlobal("fetch", fetch);
  onTestFinished(() => void vi.unstubAllGlobals());
  const { error } = await ask(chatCompletionsModel({ ...BASICS, ...options }));
  expect(error).toMatchObject({ code, retryable: false, refused: true, message: expect.stringContaining(hint) });
  expect(`${error?.message} ${error?.detail}`).not.toContain("secret");
  expect(fetch).not.toHaveBeenCalled();
});

test.each([{ model: " " }, { contextWindow: Number.NaN }, { nextTokenTimeoutMs: 0 }])("%j is refused", (options) => {
  expect(() => chatCompletionsModel({ ...BASICS, ...options })).toThrow(`\`${Object.keys(options)}\` must be`);
});

test.each(["max_tokens", "max_completion_tokens", "max_output_tokens"])(
  "a %s in `body` is the model's limit, unless a lower one is imposed",
  async (field) => {
    const settings = { maxOutputTokens: 100, body: { [field]: 30_000 } };
    const { model, provider } = await serve((_, reply) => reply.finish(), { settings });
    expect(model.outputOf({})).toEqual({ maxOutputTokens: 30_000 });
    await ask(model, { settings: { maxOutputTokens: 500 }, isLimitImposed: true });
    expect(Object.entries(provider.requests[0].body).filter(([key]) => key.startsWith("max_"))).toEqual([[field, 500]]);
  },
);
