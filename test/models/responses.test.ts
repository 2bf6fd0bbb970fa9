import { describe, expect, test } from "vitest";
import type { AssistantMessage } from "../../src/kernel/events/values.ts";
import type { ModelRequest } from "../../src/models/model.ts";
import { finalText } from "../../src/models/reply.ts";
import { type ResponsesOptions, responsesModel } from "../../src/models/responses/model.ts";
import { answering, ask, BASICS, HELLO, repairing, resultsFor, sse } from "./support.ts";

const event = (type: string, output_index: number, fields: object) => ({
  type: `response.${type}`,
  output_index,
  ...fields,
});
const added = (index: number, item: object) => event("output_item.added", index, { item });
const done = (index: number, item: object) => event("output_item.done", index, { item });
const completed = (response: object = {}) => ({ type: "response.completed", response });

const TEXT = { type: "message", phase: "commentary", content: [{ type: "output_text", text: "Hi there" }] };
const CALL = { type: "function_call", call_id: "theirs", name: "add", arguments: '{"a":1}' };
const THOUGHT = {
  type: "reasoning",
  id: "rs_1",
  encrypted_content: "sealed",
  summary: [{ text: "One" }, { text: "Two" }],
};
const OUTPUT = [THOUGHT, TEXT, CALL];
const STREAMED = [
  added(0, { ...THOUGHT, encrypted_content: "partial", summary: [] }),
  event("reasoning_summary_text.delta", 0, { item_id: "a", summary_index: 0, delta: "One" }),
  event("reasoning_summary_text.delta", 0, { item_id: "b", summary_index: 1, delta: "Two" }),
  done(0, THOUGHT),
  added(1, { ...TEXT, content: [] }),
  event("output_text.delta", 1, { item_id: "c", delta: "Hi" }),
  event("output_text.delta", 1, { item_id: "d", delta: " there" }),
  done(1, TEXT),
  added(2, { ...CALL, arguments: "" }),
  event("function_call_arguments.delta", 2, { delta: '{"a"' }),
  event("function_call_arguments.done", 2, { arguments: CALL.arguments }),
  done(2, CALL),
];

const read = (body: string) => ask(responsesModel({ ...BASICS, fetch: answering(body).fetch }));

async function bodyOf(request: Partial<ModelRequest>, options: Partial<ResponsesOptions> = {}) {
  const { fetch, sent } = answering(sse(completed()));
  await ask(responsesModel({ ...BASICS, fetch, ...options }), request);
  return sent[0];
}
const itemsOf = async (message: AssistantMessage, options?: Partial<ResponsesOptions>) =>
  (await bodyOf({ messages: [message] }, options)).input;
const kindsOf = (items: Record<string, string>[]) => items.map((item) => item.type ?? item.role).join(" ");

describe("replies", () => {
  test.each([
    ["in deltas", sse(...STREAMED, completed({ output: OUTPUT }))],
    ["with a final output that leaves an item out", sse(...STREAMED, completed({ output: OUTPUT.slice(1) }))],
    ["with every item at index 0", sse(...STREAMED.map((each) => ({ ...each, output_index: 0 })), completed())],
    [
      "with no item ever marked as done",
      sse(...STREAMED.filter(({ type }) => !type.endsWith("done")), completed({ output: OUTPUT })),
    ],
    ["in whole items", sse(...OUTPUT.map((item, index) => done(index, item)), completed({ output: OUTPUT }))],
    ["in the last event alone", sse(completed({ output: OUTPUT }))],
    ["as plain JSON", JSON.stringify({ object: "response", error: null, output: OUTPUT })],
  ])("one that arrives %s is read once, and goes back with its reasoning", async (_, body) => {
    const outcome = await read(body);
    expect(outcome).toMatchObject({ reasoning: "One\n\nTwo", content: "Hi there", finishReason: "tool_calls" });
    expect(outcome.calls).toEqual([["add", '{"a":1}']]);
    expect(JSON.stringify([outcome.providerState, outcome.parts])).not.toContain("One");

    const items = await itemsOf(outcome.message);
    expect(items).toContainEqual({ type: "reasoning", id: "rs_1", summary: [], encrypted_content: "sealed" });
    expect(items).toContainEqual({ role: "assistant", content: "Hi there", phase: "commentary" });
    expect(kindsOf(items)).toBe("reasoning assistant function_call");
  });

  test("usage has cached and reasoning tokens, and the model that answered", async () => {
    const details = { input_tokens_details: { cached_tokens: 4 }, output_tokens_details: { reasoning_tokens: 3 } };
    const { usage } = await read(
      sse(completed({ model: "dated", usage: { input_tokens: 9, output_tokens: 5, ...details } })),
    );
    expect(usage).toEqual({
      inputTokens: 9,
      outputTokens: 5,
      cachedInputTokens: 4,
      reasoningTokens: 3,
      model: "dated",
    });
  });

  test.each([
    ["max_output_tokens", "length"],
    ["content_filter", "content_filter"],
  ])("one left incomplete by %s ends as %s", async (reason, finishReason) => {
    const last = { type: "response.incomplete", response: { incomplete_details: { reason } } };
    expect(await read(sse(...STREAMED, last))).toMatchObject({ finishReason, content: "Hi there" });
  });

  test("a model that declines in words gives an ordinary reply", async () => {
    const outcome = await read(sse(event("refusal.delta", 0, { delta: "No." }), completed()));
    expect(outcome).toMatchObject({ content: "No.", finishReason: "stop" });
  });

  const failed = (code: string) => ({ type: "response.failed", response: { error: { code, message: "No" } } });

  test.each([
    ["is cut before its last event", sse(...STREAMED), "provider_unavailable", true],
    [
      "has a bare error",
      sse({ type: "error", code: "rate_limit_exceeded", message: "No" }),
      "provider_rate_limit",
      true,
    ],
    ["has a wrapped error", sse({ type: "error", error: { code: "insufficient_quota" } }), "provider_quota", false],
    ["fails on the server", sse(...STREAMED, failed("server_error")), "provider_unavailable", true],
    ["fails for its length", sse(failed("context_length_exceeded")), "context_overflow", false],
    ["fails for its prompt", sse(failed("invalid_prompt")), "provider_rejected", false],
    ...["image_parse_error", "invalid_base64_image", "failed_to_download_image", "empty_image_file", "bio_policy"].map(
      (code) => [`fails with ${code}`, sse(failed(code)), "provider_rejected", false] as const,
    ),
  ])("one that %s is an error", async (_, body, code, retryable) => {
    expect((await read(body)).error).toMatchObject({ code, retryable });
  });
});

describe("requests", () => {
  test("by default one is minimal and stateless", async () => {
    expect(await bodyOf({})).toEqual({
      model: "test-model",
      stream: true,
      store: false,
      include: ["reasoning.encrypted_content"],
      input: [HELLO],
    });
    expect(await bodyOf({}, { providerState: false })).not.toHaveProperty("include");
  });

  test("settings, tools and output go out in this API's spelling", async () => {
    const tool = { name: "add", description: "Adds", parameters: { type: "object" } };
    const output = { type: "object", properties: {}, additionalProperties: false };
    const settings = { maxOutputTokens: 99, reasoningEffort: "low", toolChoice: { name: "add" }, topP: 1 };
    expect(await bodyOf({ tools: [tool], settings, output }, { reasoningSummary: "auto" })).toMatchObject({
      max_output_tokens: 99,
      top_p: 1,
      reasoning: { effort: "low", summary: "auto" },
      tool_choice: { type: "function", name: "add" },
      tools: [{ type: "function", ...tool, strict: false }],
      text: { format: { type: "json_schema", name: "output", schema: output, strict: true } },
    });
  });

  test("attachments go as images and files", async () => {
    const attachments = [
      { mediaType: "image/png", url: "data:image/png;base64,AAAA" },
      { mediaType: "application/pdf", name: "a.pdf", url: "data:application/pdf;base64,AAAA" },
      { mediaType: "application/pdf", url: "https://files.example/b.pdf" },
    ];
    expect((await bodyOf({ messages: [{ role: "user", content: "Look", attachments }] })).input[0].content).toEqual([
      { type: "input_text", text: "Look" },
      { type: "input_image", image_url: "data:image/png;base64,AAAA", detail: "high" },
      { type: "input_file", filename: "a.pdf", file_data: "data:application/pdf;base64,AAAA" },
      { type: "input_file", file_url: "https://files.example/b.pdf" },
    ]);
  });

  test("a call is paired with its result, and repaired", async () => {
    const message: AssistantMessage = {
      role: "assistant",
      content: "",
      toolCalls: [{ id: "c", name: "a.b", arguments: "[" }],
    };
    const { fetch, sent } = answering(sse(completed()));
    await ask(repairing(responsesModel({ ...BASICS, fetch })), {
      messages: [HELLO, message, ...resultsFor(message), HELLO],
    });
    const input = sent[0].input.slice(1);
    expect(kindsOf(input)).toBe("function_call function_call_output assistant user");
    expect(input[0]).toEqual({ type: "function_call", call_id: input[1].call_id, name: "a_b", arguments: "{}" });
  });

  test("reasoning keeps its place among the calls, never goes last, and goes to its origin only", async () => {
    const { message } = await read(sse(completed({ output: [THOUGHT, CALL, THOUGHT, CALL] })));
    expect(kindsOf(await itemsOf(message))).toBe("reasoning function_call reasoning function_call");
    expect(kindsOf(await itemsOf({ ...message, toolCalls: message.toolCalls.slice(1) }))).toBe(
      "reasoning function_call",
    );
    expect(await itemsOf({ ...message, toolCalls: [] })).toEqual([]);
    expect(kindsOf(await itemsOf(message, { model: "other" }))).toBe("function_call function_call");
  });

  test("commentary and the final answer stay apart, and go back apart", async () => {
    const answer = { type: "message", phase: "final_answer", content: [{ text: '{"a":1}' }] };
    const { message } = await read(sse(done(0, TEXT), done(1, THOUGHT), done(2, answer), completed()));
    expect([message.content, finalText(message)]).toEqual(['Hi there\n\n{"a":1}', '{"a":1}']);
    expect(await itemsOf(message)).toEqual([
      { role: "assistant", content: "Hi there", phase: "commentary" },
      expect.objectContaining({ encrypted_content: "sealed" }),
      { role: "assistant", content: '{"a":1}', phase: "final_answer" },
    ]);
  });

  test("a reply with one message and no phase stores nothing extra", async () => {
    const { message } = await read(sse(done(0, { ...TEXT, phase: null }), completed()));
    expect(message).toStrictEqual({ role: "assistant", content: "Hi there", toolCalls: [] });
  });

  test("reasoning that only the last event holds goes back before what had streamed", async () => {
    const { message } = await read(sse(done(1, CALL), completed({ output: [THOUGHT, CALL] })));
    expect(kindsOf(await itemsOf(message))).toBe("reasoning function_call");
  });

  test("a reply that format 1 stored goes back with its reasoning in place, and its phase", async () => {
    const reasoning = [
      { id: "rs_1", encrypted: "sealed", place: 0 },
      { id: "rs_2", place: 1 },
    ];
    const providerState = {
      origin: `test-model at ${BASICS.baseURL}/responses`,
      data: { reasoning, phase: "commentary" },
    };
    const toolCalls = [{ id: "c", name: "add", arguments: "{}" }];
    expect(await itemsOf({ role: "assistant", content: "Hi", reasoning: "Hm", toolCalls, providerState })).toEqual([
      { type: "reasoning", id: "rs_1", summary: [], encrypted_content: "sealed" },
      { role: "assistant", content: "Hi", phase: "commentary" },
      { type: "reasoning", id: "rs_2", summary: [], content: [{ type: "reasoning_text", text: "Hm" }] },
      expect.objectContaining({ type: "function_call" }),
    ]);
  });

  test("reasoning in the clear goes back as the message now has it", async () => {
    const thought = { type: "reasoning", id: "rs_1", content: [{ type: "reasoning_text", text: "Secret" }] };
    const { message, reasoning } = await read(sse(completed({ output: [thought, CALL] })));
    expect(reasoning).toBe("Secret");
    const [item] = await itemsOf({ ...message, reasoning: "Edited" });
    expect(item).toEqual({ ...thought, summary: [], content: [{ type: "reasoning_text", text: "Edited" }] });
  });
});
