import { chatCompletionsModel, complete, fallbackModel, responsesModel } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { describe, expect, test } from "vitest";
import { claudeSays, responses, useServer } from "../ai-sdk/server.ts";
import { ask, BASICS, HELLO, serve } from "./support.ts";

const IMAGE = { mediaType: "image/png", url: "data:image/png;base64,AAAA" };
const PLAIN = { messages: [HELLO], tools: [], settings: {} };
const REQUEST = { ...PLAIN, messages: [{ ...HELLO, attachments: [IMAGE] }], cacheKey: "hash" };
const FIELDS =
  /stream_options|prompt_cache_key|cache_control|x-session-affinity|block_binding|(?<=")(?:include|detail|thinking)(?=\\?")/g;
const fieldsIn = (sent) => [...new Set(JSON.stringify(sent).match(FIELDS))].sort();

/** Checks that exactly `added` is listed, that each is sent, and that each can be left out alone or with the rest. */
async function expectAdded(model, send, added, kept = []) {
  expect(model.addedFields(REQUEST).toSorted()).toEqual(added);
  for (const withoutFields of [[], ...added.map((field) => [field]), [...added, ...kept]]) {
    const left = added.filter((field) => !withoutFields.includes(field));
    const inside = left.includes("thinking") ? ["block_binding"] : [];
    expect(fieldsIn(await send({ ...REQUEST, withoutFields }))).toEqual([...left, ...kept, ...inside].sort());
    expect(model.addedFields({ ...REQUEST, withoutFields }).toSorted()).toEqual(left);
  }
}

describe("a model names the fields that it adds, and can go without them", () => {
  // The `fetch` below answers in place of these addresses, which only select the defaults.
  const openai = { baseURL: undefined };
  const claude = { baseURL: "https://openrouter.ai/api/v1", model: "anthropic/claude-haiku-4.5" };
  const workers = { baseURL: "https://api.cloudflare.com/client/v4/accounts/a/ai/v1", model: "@cf/a/b" };
  const create = responsesModel;

  test.each([
    [{}, ["stream_options"], []],
    [openai, ["detail", "prompt_cache_key", "stream_options"], []],
    [claude, ["cache_control", "stream_options"], []],
    [workers, ["stream_options", "x-session-affinity"], []],
    [{ ...workers, headers: { "X-Session-Affinity": "mine" }, includeUsage: false }, [], ["x-session-affinity"]],
    [{ cache: "marks", includeUsage: true, imageDetail: "low" }, [], ["cache_control", "detail", "stream_options"]],
    [
      { ...openai, attachments: false, settings: { body: { prompt_cache_key: "mine", stream_options: undefined } } },
      [],
      ["prompt_cache_key"],
    ],
    [{ baseURL: "https://api.mistral.ai/v1" }, [], []],
    [{ baseURL: "https://api.mistral.ai/v1", includeUsage: true }, [], ["stream_options"]],
    [{ create }, ["detail", "include"], []],
    [{ create, model: "gpt-4.1-mini" }, ["detail"], []],
    [{ create, model: "ft:gpt-4o:shop" }, ["detail"], []],
    [{ create, model: "openai/gpt-5-chat-latest" }, ["detail"], []],
    [{ ...openai, create }, ["detail", "include", "prompt_cache_key"], []],
    [{ create, providerState: false, imageDetail: "low" }, [], ["detail"]],
    [{ create, settings: { body: { include: [] } } }, ["detail"], ["include"]],
  ])("%j adds %j and keeps %j", async ({ create = chatCompletionsModel, ...options }, added, kept) => {
    let sent;
    const fetch = async (_url, { headers, body }) => {
      sent = { headers, body: JSON.parse(body) };
      return new Response("");
    };
    const model = fallbackModel([create({ ...BASICS, fetch, ...options })]);
    await expectAdded(model, (request) => ask(model, request).then(() => sent), added, kept);
    expect(sent.body.store).toBe(create === responsesModel ? false : undefined);
  });

  const thinking = (setting) => ({ providerOptions: { anthropic: { thinking: setting } } });
  test.each([
    ["claude-sonnet-5-5", {}, ["cache_control", "thinking"], []],
    ["claude-sonnet-5-5", { settings: { reasoningEffort: "low" } }, ["block_binding", "cache_control"], ["thinking"]],
    ["claude-sonnet-5-5", { ...thinking({ type: "adaptive" }), cache: false }, ["block_binding"], ["thinking"]],
    [
      "claude-sonnet-5-5",
      thinking({ blockBinding: { prefixMismatchBehavior: "error" } }),
      ["cache_control"],
      ["block_binding", "thinking"],
    ],
    [
      "claude-haiku-4-5",
      { providerOptions: { anthropic: { cacheControl: { type: "ephemeral" } } } },
      [],
      ["cache_control"],
    ],
    // OpenAI's package adds `include` by itself, and has no option against that.
    ["gpt-5.5", {}, ["detail", "prompt_cache_key"], ["include"]],
    [
      "gpt-5.5",
      { imageDetail: "low", providerOptions: { openai: { promptCacheKey: "mine" } } },
      [],
      ["detail", "include", "prompt_cache_key"],
    ],
  ])("%s through the AI SDK, with %j, adds %j and keeps %j", async (id, options, added, kept) => {
    const isClaude = id.startsWith("claude");
    const reply = isClaude ? claudeSays("Hi") : responses([{ type: "message", id: "msg_1", text: "Hi" }]);
    const { anthropic, openai, requests } = await useServer(...Array(5).fill(reply));
    const model = aiSdkModel((isClaude ? anthropic : openai)(id), { contextWindow: 1000, ...options });
    await expectAdded(model, (request) => ask(model, request).then(() => requests.at(-1).body), added, kept);
    expect(requests.at(-1).body.store).toBe(isClaude ? undefined : false);
  });

  test("Bedrock's mark is called cachePoint", async () => {
    const prompts = [];
    const doStream = async ({ prompt }) => Promise.reject(new Error(`${prompts.push(JSON.stringify(prompt))}`));
    const given = { specificationVersion: "v4", provider: "amazon-bedrock", modelId: "anthropic.claude-haiku-4-5" };
    const model = aiSdkModel({ ...given, supportedUrls: {}, doStream }, { contextWindow: 1000 });
    await ask(model);
    await ask(model, { withoutFields: model.addedFields(PLAIN) });

    expect(model.addedFields(PLAIN)).toEqual(["cachePoint"]);
    expect(prompts.map((prompt) => prompt.includes("cachePoint"))).toEqual([true, false]);
  });

  test("a request with no image and no cache key has no field for them", () => {
    expect(responsesModel({ ...BASICS, ...openai, apiKey: "key" }).addedFields(PLAIN)).toEqual(["include"]);
  });

  test("a model with a malformed address adds nothing", () => {
    expect(chatCompletionsModel({ ...BASICS, baseURL: "nowhere" }).addedFields(PLAIN)).toEqual([]);
  });
});

describe("complete", () => {
  const hasOptions = ({ provider }) => provider.requests.map(({ body }) => "stream_options" in body);
  const answer = (_, reply) => {
    reply.text("Whole");
    reply.finish();
  };

  test("goes without the added fields after a rejection, also in its retries", async () => {
    const served = await serve(
      (request, reply) => {
        if (request.body.stream_options) reply.fail(400, "Unrecognized request argument supplied: stream_options");
        else if (request.index === 1) reply.fail(503);
        else answer(request, reply);
      },
      { retry: { maxAttempts: 2, baseDelayMs: 1 } },
    );
    expect((await complete(served.model, PLAIN)).message.content).toBe("Whole");
    expect(hasOptions(served)).toEqual([true, false, false]);
  });

  test("tries that once for each model, and the fallback starts with its own fields", async () => {
    const [first, second] = [await serve((_, reply) => reply.fail(400)), await serve((_, reply) => reply.fail(422))];
    await expect(complete(fallbackModel([first.model, second.model]), PLAIN)).rejects.toMatchObject({
      code: "provider_rejected",
    });
    expect([first, second].map(hasOptions)).toEqual([
      [true, false],
      [true, false],
    ]);
  });

  test.each([
    ["a wrong key", (_, reply) => reply.fail(401), {}],
    ["a filter", (_, reply) => reply.finish({ reason: "content_filter" }), {}],
    ["a model that adds nothing", (_, reply) => reply.fail(400), { includeUsage: false }],
  ])("goes straight to the fallback after %s", async (_, handler, options) => {
    const [first, second] = [await serve(handler, options), await serve(answer)];
    await complete(fallbackModel([first.model, second.model]), PLAIN);
    expect(first.provider.requests).toHaveLength(1);
  });
});
