import { describe, expect, test } from "vitest";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import type { ModelRequest } from "../../src/models/model.ts";
import { answering, ask, BASICS, DONE, delta, split, sse } from "./support.ts";

const STOP = delta({}, "stop");
const USAGE = { prompt_tokens: 10, completion_tokens: 5, total_tokens: 15 };
const TOOLS = [{ name: "add", description: "", parameters: {} }];

/** Reads a body whole and a byte at a time, which must come to the same. */
async function read(body: string, request?: Partial<ModelRequest>) {
  const run = (pieces: string | Uint8Array[]) =>
    ask(chatCompletionsModel({ ...BASICS, fetch: answering(pieces).fetch }), request);
  const whole = await run(body);
  const bytewise = await run(split(body, () => 1));
  expect({ ...bytewise, message: null }).toEqual({ ...whole, message: null });
  return whole;
}

function call(name: string | null | undefined, args: unknown, fields: object = {}) {
  return delta({ tool_calls: [{ ...fields, function: { name, arguments: args } }] });
}

describe("tool calls", () => {
  const A = ["a", '{"x":1}'];
  const B = ["b", '{"y":2}'];
  const more = (args: string, fields?: object) => call(undefined, args, fields);

  test.each([
    [
      "interleaved by index",
      [
        call("a", '{"x"', { index: 0, id: "1" }),
        call("b", '{"y"', { index: 1, id: "2" }),
        more(":1}", { index: 0 }),
        more(":2}", { index: 1 }),
      ],
      [A, B],
    ],
    ["with no index", [call("a", '{"x"', { id: "1" }), more(":1}"), call("b", '{"y":2}', { id: "2" })], [A, B]],
    [
      "with neither index nor id",
      [call("a", '{"x":1}', { id: "" }), call("a", '{"x":1}', { id: "" }), call("b", '{"y":2}')],
      [A, A, B],
    ],
    [
      "all at index 0",
      [
        call("a", '{"x":1}', { index: 0, id: "1" }),
        call("b", '{"y"', { index: 0, id: "2" }),
        more(":2}", { index: 0 }),
      ],
      [A, B],
    ],
    ["starting at index 1", [call("a", "", { index: 1, id: "1" }), more('{"x":1}', { index: 1 })], [A]],
    [
      "that share an id",
      [call("a", '{"x":1}', { index: 0, id: "a:0" }), call("a", '{"x":1}', { index: 1, id: "a:0" })],
      [A, A],
    ],
    [
      "whose later fragments have an empty id and name",
      [call("a", '{"x"', { index: 0, id: "1" }), call("", ":1}", { index: 0, id: "" })],
      [A],
    ],
    [
      "that repeat id and name in every fragment",
      [
        call("a", '{"x":', { index: 0, id: "1" }),
        call("a", "{}", { index: 0, id: "1" }),
        call("a", "}", { index: 0, id: "1" }),
      ],
      [["a", '{"x":{}}']],
    ],
    [
      "with a fresh id on every fragment",
      [call("a", '{"x"', { index: 0, id: "1" }), more(":1}", { index: 0, id: "2" })],
      [A],
    ],
    [
      "closed by a fragment of nulls",
      [call("a", '{"x":1}', { index: 0, id: "1" }), call(null, "", { id: null, type: null })],
      [A],
    ],
    [
      "sent again whole at the end",
      [
        call("a", '{"x"', { index: 0, id: "1" }),
        more(":1}", { index: 0 }),
        call("a", '{"x":1}', { index: 0, id: "1" }),
      ],
      [A],
    ],
    [
      "whose name comes late and in pieces",
      [more("", { index: 0, id: "1" }), call("get_", "", { index: 0 }), call("time", "{}", { index: 0 })],
      [["get_time", "{}"]],
    ],
    [
      "whose arguments stay blank",
      [call("a", "", { index: 0, id: "1" }), call("b", "", { index: 1, id: "2" })],
      [
        ["a", ""],
        ["b", ""],
      ],
    ],
    ["whose arguments are already parsed", [call("a", { x: 1 }, { index: 0, id: "1" })], [A]],
  ])("are told apart %s", async (_, chunks, calls) => {
    const outcome = await read(sse(...chunks, STOP) + DONE);
    expect(outcome).toMatchObject({ calls, finishReason: "tool_calls" });
    expect(outcome.deltas[0]).toMatchObject({ index: 0 });
  });

  test.each([
    ["required", '{"name":"add","arguments":{"a":1}}'],
    ["required", ' [{"name":"add","parameters":{"a":1}}]'],
    ["required", '{"name":"add","a":1}'],
    [{ name: "add" }, '{"a":1}'],
  ] as const)("a call forced by %j that arrives as the text %s is a call", async (toolChoice, text) => {
    const body = sse(delta({ content: text.slice(0, 5) }), delta({ content: text.slice(5) }), STOP);
    const outcome = await read(body, { tools: TOOLS, settings: { toolChoice } });
    expect(outcome).toMatchObject({ content: "", calls: [["add", '{"a":1}']], finishReason: "tool_calls" });
  });

  test.each([
    ["required", "I would rather not"],
    ["required", '{"name":"unknown"}'],
    ["auto", '{"name":"add","arguments":{}}'],
  ] as const)("with toolChoice %s the text %s stays text", async (toolChoice, content) => {
    const outcome = await read(sse(delta({ content }), STOP), { tools: TOOLS, settings: { toolChoice } });
    expect(outcome).toMatchObject({ content, calls: [], finishReason: "stop" });
  });

  test("a call that used up the token limit ends as length, whatever the provider says", async () => {
    const body = sse(call("add", "{}", { id: "1" }), { ...delta({}, "tool_calls"), usage: USAGE });
    expect((await read(body, { settings: { maxOutputTokens: 5 } })).finishReason).toBe("length");
    expect((await read(body, { settings: { maxOutputTokens: 6 } })).finishReason).toBe("tool_calls");
  });
});

describe("chunks", () => {
  const hi = delta({ content: "Hi 🌍" });

  test.each([
    ["empty or null choices", sse({ choices: [] }, hi, { choices: null }, STOP, { choices: [] }) + DONE],
    ["choices without a delta", sse({ choices: [{}] }, hi, STOP, { choices: [{ content_filter_results: {} }] })],
    ["null fields", sse(delta({ content: "Hi 🌍", tool_calls: null, reasoning: null, refusal: null }), STOP)],
    ["a finish sent twice and then null", sse(hi, STOP, STOP, delta({})) + DONE],
    ["only [DONE] at the end", sse(hi) + DONE],
    ["only usage at the end", sse(hi, { choices: [], usage: USAGE })],
    ["tool_calls as the reason and no call", sse(hi, delta({}, "tool_calls"))],
    ["comments, pings and empty data", `: wait\n\ndata:\n\ndata: ping\n\ndata: null\n\n${sse(hi, STOP)}`],
    ["CRLF line ends and a byte order mark", `\ufeff${(sse(hi, STOP) + DONE).replaceAll("\n", "\r\n")}`],
    ["no blank line after the last event", sse(hi, STOP).trimEnd()],
    ["a last chunk that is cut after the finish", `${sse(hi, STOP)}data: {"usage":{"pro`],
    ["text after [DONE]", sse(hi, STOP) + DONE + sse(hi)],
    [
      "a closing copy of the whole message",
      sse(hi, { choices: [{ message: { content: "Hi 🌍" }, finish_reason: "stop" }] }),
    ],
  ])("a stream with %s is a whole reply", async (_, body) => {
    expect(await read(body)).toMatchObject({ content: "Hi 🌍", calls: [], finishReason: "stop" });
  });

  test("content in parts is split into reasoning and text", async () => {
    const thinking = { type: "thinking", thinking: [{ type: "text", text: "Hm" }] };
    const outcome = await read(sse(delta({ content: [thinking, { type: "text", text: "4" }] }), STOP));
    expect(outcome).toMatchObject({ reasoning: "Hm", content: "4" });
  });

  test("text that arrives as a number is text, also in a bare response field", async () => {
    const outcome = await read(sse(delta({ content: 1 }), { response: 0 }, { response: "!" }) + DONE);
    expect(outcome.content).toBe("10!");
  });

  test("reasoning that comes in two fields is shown once", async () => {
    const outcome = await read(sse(delta({ reasoning: "Hm", reasoning_content: "Hm" }), STOP));
    expect(outcome.reasoning).toBe("Hm");
  });

  test("a model that declines in words gives an ordinary reply", async () => {
    const outcome = await read(sse(delta({ refusal: "No." }), STOP));
    expect(outcome).toMatchObject({ content: "No.", finishReason: "stop" });
  });

  test("a reply that the model left empty is an empty reply", async () => {
    const outcome = await read(sse(delta({ role: "assistant", content: "" }), STOP) + DONE);
    expect(outcome).toMatchObject({ deltas: [], finishReason: "stop" });
  });

  test("a reply that was not streamed is read all the same", async () => {
    const tool_calls = [{ function: { name: "a", arguments: "{}" } }, { function: { name: "a", arguments: "{}" } }];
    const choices = [{ message: { content: "Hi", tool_calls }, finish_reason: "tool_calls" }];
    const outcome = await read(JSON.stringify({ choices, usage: USAGE }, null, 2));
    expect(outcome).toMatchObject({ content: "Hi", finishReason: "tool_calls", usage: { inputTokens: 10 } });
    expect(outcome.calls).toHaveLength(2);
  });

  test.each([
    ["length", "length"],
    ["model_length", "length"],
    ["MAX_TOKENS", "length"],
    ["model_context_window_exceeded", "length"],
    ["content_filter", "content_filter"],
    ["repetition", "other"],
  ])("the reason %s is %s, and a later stop does not hide it", async (reason, finishReason) => {
    expect(await read(sse(hi, delta({}, reason), STOP))).toMatchObject({ finishReason });
  });
});

describe("usage", () => {
  const hi = delta({ content: "Hi" });
  const ZEROS = { prompt_tokens: 0, completion_tokens: 0, total_tokens: 0 };

  test.each([
    ["in a last chunk of its own", [hi, STOP, { choices: [], usage: USAGE }]],
    ["on the finish chunk", [hi, { ...STOP, usage: USAGE }]],
    ["under x_groq", [hi, { ...STOP, x_groq: { usage: USAGE } }]],
    [
      "as a running total",
      [
        { ...hi, usage: { prompt_tokens: 10, completion_tokens: 2 } },
        { ...STOP, usage: USAGE },
      ],
    ],
    ["and then as zeros", [hi, { ...STOP, usage: USAGE }, { response: "", usage: ZEROS }]],
    ["inside the choice", [hi, { choices: [{ delta: {}, finish_reason: "stop", usage: USAGE }] }]],
    ["on an error", [hi, { error: { message: "Lost" }, usage: USAGE }]],
  ])("is found when it comes %s", async (_, chunks) => {
    expect((await read(sse(...chunks) + DONE)).usage).toEqual({
      inputTokens: 10,
      outputTokens: 5,
      model: "test-model",
    });
  });

  test("of all zeros is no report", async () => {
    expect((await read(sse(hi, { ...STOP, usage: ZEROS }))).usage).toBeUndefined();
  });

  test("counts reasoning that only the total includes, cached tokens, and the model that answered", async () => {
    const usage = { ...USAGE, total_tokens: 45, prompt_tokens_details: { cached_tokens: 4 } };
    expect((await read(sse({ ...hi, model: "routed" }, { ...STOP, model: "", usage }))).usage).toEqual({
      inputTokens: 10,
      outputTokens: 35,
      cachedInputTokens: 4,
      reasoningTokens: 30,
      model: "routed",
    });
  });
});

describe("a 200 that is no whole reply", () => {
  const hi = sse(delta({ content: "Hi" }));
  const slip = {
    error: { message: "Bad call", code: "tool_use_failed", type: "invalid_request_error", status_code: 400 },
  };
  const upstream = {
    code: 429,
    message: "Provider returned error",
    metadata: { raw: '{"error":{"message":"Slow down"}}' },
  };

  test.each([
    ["ends with no finish, usage or [DONE]", hi, "provider_unavailable", true],
    ["ends inside a chunk", `${hi}data: {"choi`, "provider_unavailable", true],
    ["ends after a running total", sse({ ...delta({ content: "Hi" }), usage: USAGE }), "provider_unavailable", true],
    ["holds a broken chunk", `${hi}data: {"choi\n\n${sse(STOP)}`, "provider_unavailable", true],
    ["is empty", "", "provider_unavailable", true],
    ["holds only [DONE]", DONE, "provider_unavailable", true],
    ["is a web page", "<!doctype html>\n<title>Welcome</title>", "provider_unavailable", true],
    ["is a JSON error", '{"error":{"message":"Bad","code":"invalid_api_key"}}', "provider_auth", false],
    ["is a JSON error in an array", '[{"error":{"message":"Busy","code":503}}]', "provider_unavailable", true],
    ["is a JSON error with no wrapper", '{"message":"prompt is too long"}', "context_overflow", false],
    ["has an error event for the model's slip", `${hi}event: error\n${sse(slip)}`, "provider_unavailable", true],
    ["has an error event in plain text", `${hi}event: error\ndata: Overloaded\n\n`, "provider_unavailable", true],
    ["has an error after the finish", hi + sse(STOP, { error: upstream }) + DONE, "provider_rate_limit", true],
    ["has an error with a 400 in it", hi + sse({ error: { code: 400, message: "No" } }), "provider_rejected", false],
    [
      "has an error field",
      `error: {"code":400,"message":"exceeds the available context size"}\n\n${DONE}`,
      "context_overflow",
      false,
    ],
    [
      "finishes for lack of resources",
      hi + sse(delta({}, "insufficient_system_resource")),
      "provider_unavailable",
      true,
    ],
    ["finishes with abort", hi + sse(delta({}, "abort")), "provider_unavailable", true],
    [
      "finishes at once for lack of context",
      sse(delta({}, "model_context_window_exceeded")),
      "context_overflow",
      false,
    ],
  ])("fails when it %s", async (_, body, code, retryable) => {
    expect((await read(body)).error).toMatchObject({ code, retryable });
  });

  test("names the upstream cause, and is not free once text has come", async () => {
    const { error } = await read(hi + sse({ error: upstream }));
    expect(error).toMatchObject({ detail: "Provider returned error: Slow down (429)", refused: false });
  });
});
