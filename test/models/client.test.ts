import { build } from "esbuild";
import { AzureOpenAI, OpenAI } from "openai";
import { expect, test } from "vitest";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { responsesModel } from "../../src/models/responses/model.ts";
import type { ProviderHandler } from "../support/provider.ts";
import { ask, BASICS, serve, sse } from "./support.ts";

const MODEL = { model: "m", contextWindow: 1000 };
const apiKey = "sk-very-secret-key";

async function through(handler: ProviderHandler) {
  const { provider } = await serve(handler);
  return {
    provider,
    model: chatCompletionsModel({ ...MODEL, client: new OpenAI({ apiKey, baseURL: provider.baseURL }) }),
  };
}

test.each([
  [OpenAI, chatCompletionsModel, "/v1/chat/completions"],
  [OpenAI, responsesModel, "/v1/responses"],
  [AzureOpenAI, chatCompletionsModel, "/v1/deployments/m/chat/completions?api-version=1"],
  [AzureOpenAI, responsesModel, "/v1/responses?api-version=1"],
])("a client makes the request, with and without files (%#)", async (Client, create, path) => {
  const { provider } = await serve(({ body }, reply) => {
    if (body.messages) reply.text("Hi");
    else reply.raw(sse({ type: "response.output_text.delta", delta: "Hi" }, { type: "response.completed" }));
    reply.finish();
  });
  const model = create({ ...MODEL, client: new Client({ apiKey, baseURL: provider.baseURL, apiVersion: "1" }) });
  const attachments = [{ mediaType: "image/png", url: "/files/1", size: 3 }];
  const openFile = async () => new Blob(["abc"]).stream();
  const outcomes = [
    await ask(model),
    await ask(model, { messages: [{ role: "user", content: "", attachments }], openFile }),
  ];

  expect(outcomes.map(({ content }) => content)).toEqual(["Hi", "Hi"]);
  expect(JSON.stringify(provider.requests[1]?.body)).toContain("data:image/png;base64,YWJj");
  for (const { url, headers, body } of provider.requests) {
    expect([url, headers["content-length"]]).toEqual([path, String(JSON.stringify(body).length)]);
    expect(headers["api-key"] ?? headers.authorization).toContain(apiKey);
  }
});

test.each<[ProviderHandler, object]>([
  [
    (_, reply) => reply.fail(429, undefined, { "retry-after": "2" }),
    { code: "provider_rate_limit", retryAfterMs: 2000 },
  ],
  [
    (_, reply) => reply.fail(401, { message: `Not ${apiKey}` }),
    { code: "provider_auth", detail: "HTTP 401: Not [redacted]" },
  ],
  [(_, reply) => reply.fail(400, "prompt is too long"), { code: "context_overflow" }],
  [(_, reply) => reply.fail(307, "", { location: "/elsewhere" }), { code: "provider_rejected" }],
  [(_, reply) => reply.cut(), { code: "provider_unavailable", retryable: true }],
])("a client's errors are judged as any are, and it retries none (%#)", async (handler, error) => {
  const { model, provider } = await through(handler);
  expect((await ask(model)).error).toMatchObject(error);
  expect(provider.requests).toHaveLength(1);
});

test.each([OpenAI, AzureOpenAI])("a client's own headers and query are kept out of errors (%#)", async (Client) => {
  const message = "OpenAI takes no application/json from swordfish or opensesame";
  const { provider } = await serve((_, reply) => reply.fail(400, { message }));
  const secret = {
    defaultHeaders: { "cf-aig-authorization": "Bearer swordfish" },
    defaultQuery: { key: "opensesame" },
  };
  const client = new Client({ apiKey, baseURL: provider.baseURL, apiVersion: "1", ...secret });
  const { error } = await ask(chatCompletionsModel({ ...MODEL, client }));

  expect(error?.detail).toBe("HTTP 400: OpenAI takes no application/json from [redacted] or [redacted]");
  expect(provider.requests).toHaveLength(1);
});

test("a cancel closes a client's connection", async () => {
  const { model, provider } = await through((_, reply) => reply.text("One"));
  const controller = new AbortController();
  await expect(ask(model, {}, { signal: controller.signal, delta: () => controller.abort("Stop") })).rejects.toBe(
    "Stop",
  );
  await expect.poll(() => provider.requests[0]?.aborted).toBe(true);
});

test("an address beside a client is refused", () => {
  expect(() => responsesModel({ ...BASICS, client: new OpenAI({ apiKey, baseURL: BASICS.baseURL }) })).toThrow(
    "`client`",
  );
});

test("the models bundle none of the openai package", async () => {
  const { metafile } = await build({
    entryPoints: ["src/index.ts"],
    bundle: true,
    format: "esm",
    write: false,
    metafile: true,
  });
  expect(Object.keys(metafile.inputs).filter((path) => path.includes("node_modules/openai/"))).toEqual([]);
});
