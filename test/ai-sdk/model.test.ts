import { Agent, complete, fallbackModel, tool } from "turnlog";
import { aiSdkModel, aiSdkTools } from "turnlog/ai-sdk";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { KEY } from "./providers.ts";
import { claude, claudeSays, failure, gemini, responses, sse, useServer } from "./server.ts";

const SONNET = "claude-sonnet-5-5";
const GEMINI = "gemini-3-pro-preview";
const HI = { role: "user", content: "Hi" };
const add = tool({ name: "add", description: "Add", schema: z.object({ a: z.number() }), handler: ({ a }) => a + 1 });
const wrap = (model, options?) => aiSdkModel(model, { contextWindow: 100_000, retry: { maxAttempts: 1 }, ...options });
const ask = (model, request?, signal?, onUsage?) =>
  complete(model, { messages: [HI], tools: [], settings: {}, ...request }, signal, onUsage);
const endOf = (model, request?) =>
  model.generate(
    { messages: [HI], tools: [], settings: {}, ...request },
    { signal: new AbortController().signal, delta() {}, usage() {} },
  );
const unmarked = (value) =>
  JSON.parse(JSON.stringify(value, (key, item) => (key === "cache_control" ? undefined : item)));
const openAISays = (text) => responses([{ type: "message", id: "msg_1", text }]);

/** The options that a package of this name is called with. */
async function callTo(provider, modelId, options?, request?) {
  const doStream = vi.fn().mockRejectedValue(new Error("Seen"));
  await ask(
    wrap({ specificationVersion: "v4", provider, modelId, supportedUrls: {}, doStream }, options),
    request,
  ).catch(() => {});
  return doStream.mock.calls[0][0];
}

describe("replies", () => {
  test("Claude's thinking, text and calls go back as they came, and an id that it repeats is replaced", async () => {
    const blocks = [
      { type: "thinking", thinking: "Hm.", signature: "claude-signed-1" },
      { type: "redacted_thinking", data: "claude-signed-2" },
      { type: "text", text: "Adding." },
      { type: "tool_use", id: "toolu_1", name: "add", input: { a: 1 } },
    ];
    const { anthropic, requests } = await useServer(claude(blocks), claude(blocks), claudeSays("2"));
    const result = await new Agent({ model: wrap(anthropic(SONNET)), tools: [add], instructions: "Add." }).userMessage(
      "Hi",
    );

    expect(result).toMatchObject({ reason: "completed", content: "2" });
    expect(result.usage).toMatchObject({
      inputTokens: 390,
      cachedInputTokens: 300,
      cacheWriteTokens: 60,
      outputTokens: 21,
      model: "claude-answering",
    });
    const { system, messages } = requests[2].body;
    expect(unmarked(messages[1].content)).toEqual(blocks);
    expect(messages[2].content).toMatchObject([{ tool_use_id: "toolu_1", content: "2" }]);
    const marked = [system, ...messages.map(({ content }) => content)].map(
      (content) => "cache_control" in content.at(-1),
    );
    expect(marked).toEqual([true, false, false, true, false, true]);
  });

  test("Gemini's signatures go back on their parts, empty text included", async () => {
    const parts = [
      { text: "Hm.", thought: true },
      { functionCall: { id: "a", name: "add", args: { a: 1 } }, thoughtSignature: "gemini-signed-1" },
      { functionCall: { id: "b", name: "add", args: { a: 2 } } },
      { text: "", thoughtSignature: "gemini-signed-2" },
    ];
    const { google, requests } = await useServer(gemini(parts), gemini([{ text: "Done" }]));
    const result = await new Agent({ model: wrap(google(GEMINI)), tools: [add] }).userMessage("Hi");

    expect(result).toMatchObject({ content: "Done", usage: { outputTokens: 12, reasoningTokens: 4 } });
    expect(requests[1].body.contents[1].parts).toEqual(parts);
  });

  test("a turn moves between OpenAI, Claude and Gemini, and each gets back only its own fields", async () => {
    const down = failure(503, { error: { message: "Down" } });
    const { openai, anthropic, google, requests } = await useServer(
      responses([
        { type: "reasoning", id: "rs_1", encrypted_content: "openai-signed" },
        { type: "function_call", id: "fc_1", call_id: "call_1", name: "add", arguments: '{"a":1}' },
      ]),
      down,
      claude([
        { type: "thinking", thinking: "Private.", signature: "claude-signed" },
        { type: "tool_use", id: "toolu_1", name: "add", input: { a: 2 } },
      ]),
      ...[down, down, gemini([{ functionCall: { name: "add", args: { a: 3 } }, thoughtSignature: "gemini-signed" }])],
      openAISays("4"),
    );
    const model = fallbackModel([wrap(openai("gpt-5.5")), wrap(anthropic(SONNET)), wrap(google(GEMINI))]);

    expect(await new Agent({ model, tools: [add] }).userMessage("Hi")).toMatchObject({
      reason: "completed",
      content: "4",
    });
    const bodies = requests.map(({ body }) => JSON.stringify(body));
    expect(bodies.map((body) => /(\w+)-signed/.exec(body)?.[1] ?? "-").join(" ")).toBe(
      "- openai - openai claude - openai",
    );
    expect(bodies.filter((body) => body.includes("Private."))).toEqual([bodies[4]]);
    expect(requests[6].body.input.flatMap(({ output }) => output ?? [])).toEqual(["2", "3", "4"]);
  });

  test("a long id that Gemini's package has rounded does not reach the tool as digits", async () => {
    const handler = vi.fn();
    const find = tool({ name: "find", description: "Find", schema: z.object({ id: z.string() }), handler });
    const call = gemini([{ functionCall: { name: "find", args: { id: 0 } }, thoughtSignature: "gemini-signed" }]);
    const { google, requests } = await useServer(
      (response) => response.end(sse(call).replace('"id":0', '"id":1234567890123456789')),
      gemini([{ text: "Done" }]),
    );
    await new Agent({ model: wrap(google(GEMINI)), tools: [find] }).userMessage("Hi");

    expect(handler).not.toHaveBeenCalled();
    expect(JSON.stringify(requests[1].body)).toContain("Send it as a string");
  });

  test("white space before a call does not go to Claude as a block", async () => {
    const { anthropic, requests } = await useServer(claudeSays("Done"));
    const reply = { role: "assistant", content: "\n\n", toolCalls: [{ id: "a", name: "add", arguments: "{}" }] };
    await ask(wrap(anthropic(SONNET)), { messages: [HI, reply] });

    expect(requests[0].body.messages[1].content).toMatchObject([{ type: "tool_use" }]);
  });

  test("a file that the model makes is reported, and alone it fails the turn at once", async () => {
    const image = { inlineData: { mimeType: "image/png", data: "AAAA" } };
    const { google } = await useServer(gemini([{ text: "Here" }, image]), gemini([image]));
    const model = wrap(google(GEMINI));

    expect((await endOf(model)).providerCalls).toMatchObject([
      { name: "generated_file", arguments: '{"mediaType":"image/png"}', error: "The file was not kept." },
    ]);
    expect((await new Agent({ model }).userMessage("Draw")).error.message).toContain("nothing but a file");
  });

  test("a call in a reply that ran out of tokens is not run", async () => {
    const handler = vi.fn();
    const cut = claude([{ type: "tool_use", id: "toolu_1", name: "add", input: { a: 1 } }], "max_tokens");
    const { anthropic } = await useServer(cut, claudeSays("Sorry"));
    await new Agent({ model: wrap(anthropic(SONNET)), tools: [{ ...add, handler }] }).userMessage("Hi");

    expect(handler).not.toHaveBeenCalled();
  });

  test("thinking whose words were changed is not sent back under its signature", async () => {
    const thinking = { type: "thinking", thinking: "Hm.", signature: "claude-signed" };
    const { anthropic, requests } = await useServer(claude([thinking, { type: "text", text: "A" }]), claudeSays("B"));
    const model = wrap(anthropic(SONNET));
    const { message } = await ask(model);
    await ask(model, { messages: [HI, { ...message, reasoning: "H" }, HI] });

    expect(requests[1].body.messages[1].content).toEqual([{ type: "text", text: "A" }]);
  });

  test("structured output is read from the answer, without the commentary", async () => {
    const { openai, requests } = await useServer(
      responses([
        { type: "message", id: "msg_1", phase: "commentary", text: '{"n":0}' },
        { type: "message", id: "msg_2", phase: "final_answer", text: '{"n":1}' },
      ]),
    );
    const agent = new Agent({ model: wrap(openai("gpt-5.5")), output: z.object({ n: z.number().optional() }) });

    expect((await agent.userMessage("Hi")).output).toEqual({ n: 1 });
    expect(requests[0].body.text.format).toMatchObject({ type: "json_schema", strict: false });
  });
});

describe("tools that the provider runs", () => {
  const call = { type: "server_tool_use", id: "srvtoolu_1", name: "web_search", input: { query: "tides" } };
  const page = { url: "https://tides.example/", title: "Tides" };
  const found = {
    type: "web_search_tool_result",
    tool_use_id: call.id,
    content: [{ type: "web_search_result", ...page, encrypted_content: "claude-signed", page_age: null }],
  };
  const cited = {
    type: "text",
    text: "At six.",
    citations: [{ type: "web_search_result_location", ...page, cited_text: "six", encrypted_index: "x" }],
  };
  const searching = (anthropic) =>
    wrap(anthropic(SONNET), { providerTools: { search: anthropic.tools.webSearch_20250305() } });

  test("are reported with their sources, and without what is encrypted", async () => {
    const { anthropic } = await useServer(claude([call, found, cited]));
    const end = await endOf(searching(anthropic));

    expect(end).toMatchObject({ finishReason: "stop", sources: [page] });
    const result = [{ ...page, type: "web_search_result", pageAge: null }];
    expect(end.providerCalls).toEqual([{ id: call.id, name: "search", arguments: '{"query":"tides"}', result }]);
  });

  test("pass through aiSdkTools, are not run, and go back unchanged", async () => {
    const blocks = [call, found, cited, { type: "tool_use", id: "toolu_1", name: "add", input: { a: 1 } }];
    const { anthropic, requests } = await useServer(claude(blocks), claudeSays("Done"));
    const tools = [add, ...aiSdkTools({ search: anthropic.tools.webSearch_20250305({ maxUses: 2 }) })];
    await new Agent({ model: wrap(anthropic(SONNET)), tools }).userMessage("Hi");

    expect(requests[0].body.tools[1]).toEqual({ type: "web_search_20250305", name: "web_search", max_uses: 2 });
    expect(requests[1].body.messages[1].content).toEqual(blocks);
    expect(requests[1].body.messages[2].content).toHaveLength(1);
  });

  test("their requests' summed usage is not taken for the window's size, and what they found is counted", async () => {
    const large = { ...found, content: [{ ...found.content[0], encrypted_content: "x".repeat(40_000) }] };
    const reply = claude([call, large, cited]);
    reply.at(-2).usage.input_tokens = 150_000;
    const { anthropic, requests } = await useServer(claudeSays("One"), reply, claudeSays("Three"));
    const agent = new Agent({ model: searching(anthropic) });
    const counts = [];
    agent.events.addListener(({ desc }) => desc.type === "TokenCounted" && counts.push(desc.tokenCount));
    for (const text of "abc") await agent.userMessage(text);

    expect(requests[2].body.messages).toHaveLength(5);
    expect(Math.floor(counts[2] / 1000)).toBe(10);
  });

  test.each([
    ["goes on", "2999-01-01T00:00:00Z", true, "container_1"],
    ["is left once it has expired", "2001-01-01T00:00:00Z", true, undefined],
    ["is left with its tool", "2999-01-01T00:00:00Z", false, undefined],
  ])("Claude's container %s", async (_, expires_at, keepsTool, expected) => {
    const reply = claudeSays("Ran");
    reply.at(-2).delta.container = { id: "container_1", expires_at };
    const { anthropic, requests } = await useServer(reply, claudeSays("Two"), claudeSays("Three"));
    const providerTools = { code_execution: anthropic.tools.codeExecution_20260120() };
    const model = () => wrap(anthropic(SONNET), { providerTools: keepsTool || !requests[0] ? providerTools : {} });
    const agent = new Agent({ model });
    for (const text of "abc") await agent.userMessage(text);

    expect(requests.map(({ body }) => body.container)).toEqual([undefined, expected, expected]);
  });

  test("a turn goes on after a pause that had no words", async () => {
    const { anthropic, requests } = await useServer(claude([call], "pause_turn"), claude([found, cited]));
    const result = await new Agent({ model: searching(anthropic) }).userMessage("Hi");

    expect(result).toMatchObject({ reason: "completed", content: "At six." });
    expect(unmarked(requests[1].body.messages.at(-1).content)).toEqual([call]);
  });

  test("a paused call goes back to be continued, and is left out once the user has spoken", async () => {
    const said = { type: "text", text: "Searching." };
    const { anthropic, requests } = await useServer(
      claude([said, call], "pause_turn"),
      claude([found, cited]),
      claudeSays("Yes?"),
    );
    const model = searching(anthropic);
    const { message, finishReason } = await ask(model);
    await ask(model, { messages: [HI, { ...message, paused: true }] });
    await ask(model, { messages: [HI, message, HI] });

    expect(finishReason).toBe("paused");
    expect(requests[1].body.messages).toHaveLength(2);
    expect(requests.slice(1).map(({ body }) => unmarked(body.messages[1].content))).toEqual([[said, call], [said]]);
  });
});

describe("requests", () => {
  const image = { mediaType: "image/png", url: "data:image/png;base64,AAAA" };

  test("files go as what they are, and an address that the provider cannot fetch as a line", async () => {
    const attachments = [
      image,
      { mediaType: "application/pdf", name: "a.pdf", url: "data:application/pdf,%25PDF" },
      { mediaType: "text/csv", name: "a.csv", url: "data:text/csv,a%2Cb" },
      { mediaType: "image/png", url: "https://files.example/a.png" },
      { mediaType: "audio/wav", url: "https://files.example/a.wav" },
    ];
    const { anthropic, requests } = await useServer(claudeSays("Seen"));
    await ask(wrap(anthropic(SONNET)), { messages: [{ role: "user", content: "Cut \ud83d", attachments }] });

    expect(requests[0].body.messages[0].content).toMatchObject([
      { text: "Cut \ufffd" },
      { type: "image", source: { media_type: "image/png", data: "AAAA" } },
      { type: "document", title: "a.pdf", source: { data: btoa("%PDF") } },
      { text: "[Attached: a.csv]\na,b" },
      { type: "image", source: { url: "https://files.example/a.png" } },
      { text: expect.stringContaining("https://files.example/a.wav") },
    ]);
  });

  test.each([
    ["anthropic.messages", ["user", "assistant", "tool"]],
    ["mistral.chat", ["user", "assistant", "tool", "assistant", "user"]],
  ])("a result's image reaches %s in the last of %j", async (provider, roles) => {
    const messages = [
      HI,
      { role: "assistant", content: "", toolCalls: [{ id: "a", name: "look", arguments: "{}" }] },
      { role: "tool", toolCallId: "a", name: "look", content: "Here", attachments: [image] },
    ];
    const { prompt } = await callTo(provider, "model", {}, { messages });

    expect(prompt.map(({ role }) => role)).toEqual(roles);
    expect(prompt.filter((message) => JSON.stringify(message).includes("AAAA"))).toEqual([prompt.at(-1)]);
  });

  test("settings, the cache key and the user's options reach OpenAI", async () => {
    const { openai, requests } = await useServer(openAISays("A"), openAISays("B"));
    const settings = {
      reasoningEffort: "low",
      toolChoice: { name: "add" },
      parallelToolCalls: false,
      headers: { "x-team": "a" },
    };
    const request = { messages: [{ ...HI, attachments: [image] }], tools: [add.spec], settings, cacheKey: "hash" };
    await ask(wrap(openai("gpt-5.5"), { settings: { maxOutputTokens: 99 } }), request);
    await ask(wrap(openai("gpt-5.5"), { providerOptions: { openai: { promptCacheKey: "mine" } } }), request);

    expect(requests[0]).toMatchObject({
      headers: { "x-team": "a" },
      body: {
        store: false,
        prompt_cache_key: "hash",
        max_output_tokens: 99,
        reasoning: { effort: "low" },
        tool_choice: { name: "add" },
        parallel_tool_calls: false,
        input: [{ content: [{ text: "Hi" }, { detail: "high" }] }],
      },
    });
    expect(requests[1].body).toMatchObject({ store: false, prompt_cache_key: "mine" });
  });

  const mark = { anthropic: { cacheControl: { type: "ephemeral" } } };
  test.each([
    ["openrouter", "anthropic/claude-sonnet-5.5", {}, mark],
    ["googleVertex.anthropic.messages", SONNET, {}, mark],
    ["amazon-bedrock", `us.anthropic.${SONNET}`, {}, { bedrock: { cachePoint: { type: "default" } } }],
    ["anthropic.messages", SONNET, { cache: false }, undefined],
    ["anthropic.messages", SONNET, { providerOptions: mark }, undefined],
    ["anthropic.messages", "minimax-m2", {}, undefined],
    ["openai.chat", GEMINI, {}, undefined],
  ])("%s with %s and %j gets the mark %j, and none of OpenAI's fields", async (provider, id, options, expected) => {
    const { prompt, providerOptions } = await callTo(provider, id, options, { cacheKey: "hash" });

    expect(prompt[0].providerOptions).toEqual(expected);
    expect(providerOptions.openai).toEqual({});
  });

  const block_binding = { prefix_mismatch_behavior: "drop_block" };
  const own = (thinking) => ({ providerOptions: { anthropic: { thinking } } });
  test.each([
    [SONNET, {}, { type: "adaptive", block_binding }],
    [SONNET, { settings: { reasoningEffort: "high" } }, { type: "adaptive", display: "summarized", block_binding }],
    [SONNET, { settings: { reasoningEffort: "none" } }, { type: "between_tools" }],
    [SONNET, own({ type: "adaptive" }), { type: "adaptive", block_binding }],
    [SONNET, own({ type: "between_tools" }), { type: "between_tools" }],
    [
      SONNET,
      own({ blockBinding: { prefixMismatchBehavior: "error" } }),
      { type: "adaptive", block_binding: { prefix_mismatch_behavior: "error" } },
    ],
    [SONNET, own({ display: "omitted" }), { type: "adaptive", display: "omitted", block_binding }],
    [
      "claude-sonnet-5",
      own({ blockBinding: { prefixMismatchBehavior: "drop_block" } }),
      { type: "adaptive", block_binding },
    ],
    ["claude-sonnet-4-5-20250929", {}, undefined],
  ])("%s with %j is sent the thinking %j", async (id, options, thinking) => {
    const { anthropic, requests } = await useServer(claudeSays("A"));
    await ask(wrap(anthropic(id), options));

    expect(requests[0].body.thinking).toEqual(thinking);
  });

  test("a model's name in place of a model is refused at once", () => {
    expect(() => wrap("anthropic/claude-sonnet-5.5")).toThrow("model object");
  });
});

describe("failures", () => {
  const said = (type, message) => ({ type: "error", error: { type, message } });
  const begun = claudeSays("Half").slice(0, 3);
  const stall = (response) => response.writeHead(200).write(sse(begun));
  const call = { type: "tool_use", id: "toolu_1", name: "add", input: { a: 1 } };

  test.each([
    [
      "a wrong key",
      failure(401, said("authentication_error", `Bad: ${KEY}`)),
      { code: "provider_auth", detail: "HTTP 401: Bad: [redacted]" },
    ],
    ["a stated secret", failure(400, said("x", "Not swordfish")), { detail: "HTTP 400: Not [redacted]" }],
    [
      "a rate limit",
      failure(429, said("rate_limit_error", "Slow"), { "retry-after": "3" }),
      { code: "provider_rate_limit", retryAfterMs: 3000 },
    ],
    ["an overflow", failure(400, said("invalid_request_error", "prompt is too long")), { code: "context_overflow" }],
    [
      "a stale signature",
      failure(400, said("invalid_request_error", "Invalid `signature` in `thinking` block")),
      { blamesReasoning: true, reported: true },
    ],
    [
      "an error that opens a 200",
      [said("overloaded_error", "Busy")],
      { code: "provider_unavailable", retryable: true, refused: true },
    ],
    [
      "an error in mid-reply",
      [...begun, said("rate_limit_error", "Slow")],
      { code: "provider_rate_limit", refused: false },
    ],
    ["a refusal with no words", claude([], "refusal"), { code: "provider_rejected", reported: true }],
    ["a busy provider", failure(529, said("overloaded_error", "Overloaded")), { retryable: true, overloaded: true }],
    ["a wrong model", failure(404, said("not_found_error", "model: claude-x")), { misconfigured: true }],
    [
      "a spent budget",
      failure(400, said("invalid_request_error", "You have reached your specified API usage limits.")),
      { code: "provider_quota" },
    ],
    ["a cut stream", begun, { code: "provider_unavailable", retryable: true }],
    ["an empty stream", [], { code: "provider_unavailable", retryable: true }],
    [
      "a dropped connection",
      (response) => response.destroy(),
      { code: "provider_unavailable", retryable: true, reported: false },
    ],
    [
      "a call that never ends",
      claude([call]).filter(({ type }) => type !== "content_block_stop"),
      { code: "provider_unavailable" },
    ],
  ])("%s is classified", async (_, reply, expected) => {
    // After a rejection, `complete` tries again without the added fields.
    const { anthropic } = await useServer(reply, reply);
    await expect(ask(wrap(anthropic(SONNET), { secrets: ["swordfish"] }))).rejects.toMatchObject({
      name: "ModelError",
      ...expected,
    });
  });

  test("a file or an option that the package refuses is not retried", async () => {
    const { anthropic } = await useServer();
    const attachments = [{ mediaType: "application/zip", url: "data:application/zip;base64,AAAA" }];
    const rejected = { code: "provider_rejected", retryable: false, refused: true };

    await expect(ask(wrap(anthropic(SONNET)), { messages: [{ ...HI, attachments }] })).rejects.toMatchObject({
      ...rejected,
      misconfigured: false,
    });
    await expect(ask(wrap(anthropic(SONNET), { providerOptions: { anthropic: { effort: 1 } } }))).rejects.toMatchObject(
      { ...rejected, misconfigured: true },
    );
  });

  test.each([0, 3])("a response that fails for an image after %i chunks is not retried", async (length) => {
    const response = { error: { code: "image_parse_error", message: "Bad" } };
    const { openai } = await useServer([
      ...openAISays("Half").slice(0, length),
      { type: "response.failed", sequence_number: 1, response },
    ]);
    await expect(ask(wrap(openai("gpt-5.5")))).rejects.toMatchObject({ code: "provider_rejected", retryable: false });
  });

  test("a call that Gemini could not write is asked for again", async () => {
    const { google } = await useServer(gemini([{ text: "x" }], "MALFORMED_FUNCTION_CALL"), gemini([{ text: "Done" }]));
    const { message } = await ask(wrap(google(GEMINI), { retry: { baseDelayMs: 1 } }));

    expect(message.content).toBe("Done");
  });

  test("a stall times out and closes the connection, and the input still counts as it was stated", async () => {
    const { anthropic, requests } = await useServer(stall);
    const onUsage = vi.fn();

    await expect(
      ask(wrap(anthropic(SONNET), { nextTokenTimeoutMs: 50 }), {}, undefined, onUsage),
    ).rejects.toMatchObject({ code: "provider_timeout" });
    expect(onUsage.mock.calls).toMatchObject([[{ inputTokens: 130, cachedInputTokens: 100 }]]);
    await expect.poll(() => requests[0].closed).toBe(true);
  });

  test.each(["a cancel", "a sink that throws"])("%s is passed on, and closes the connection", async (how) => {
    const { anthropic, requests } = await useServer(stall);
    const controller = new AbortController();
    const reason = new Error("Stop");
    const delta = () => (how === "a cancel" ? controller.abort(reason) : Promise.reject(reason));
    const reply = wrap(anthropic(SONNET)).generate(
      { messages: [HI], tools: [], settings: {} },
      { signal: controller.signal, delta, usage() {} },
    );

    await expect(reply).rejects.toBe(reason);
    await expect.poll(() => requests[0].closed).toBe(true);
  });

  test("a whole reply does not wait for a connection that stays open", async () => {
    const { anthropic } = await useServer((response) => response.writeHead(200).write(sse(claudeSays("Whole"))));
    expect((await ask(wrap(anthropic(SONNET)))).message.content).toBe("Whole");
  });
});

test.each([
  ["claude-sonnet-4-5", { settings: { reasoningEffort: "high" } }],
  ["claude-haiku-4-5-20251001", { settings: { reasoningEffort: "low" } }],
  ["claude-opus-4-5", { providerOptions: { anthropic: { thinking: { type: "enabled", budgetTokens: 12_000 } } } }],
  ["claude-opus-4-5", { providerOptions: { anthropic: { thinking: { type: "enabled" } } } }],
  ["claude-sonnet-4-5", {}],
  ["claude-sonnet-4-6", { settings: { reasoningEffort: "high" } }],
  [SONNET, { settings: { reasoningEffort: "high" } }],
])("onBeforeRequest is told all the output that %s may be billed for, with %j", async (id, options) => {
  const { anthropic, requests } = await useServer(claudeSays("Hi."));
  const agent = new Agent({ model: wrap(anthropic(id), options) });
  let told;
  agent.onBeforeRequest(({ thinkingTokens = 0 }) => {
    told = thinkingTokens + 1_000;
    return { maxOutputTokens: 1_000 };
  });
  await agent.userMessage("Hi");
  expect(requests[0].body.max_tokens).toBe(told);
});
