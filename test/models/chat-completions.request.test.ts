import { describe, expect, test } from "vitest";
import * as z from "zod";
import type { AssistantMessage, ModelMessage } from "../../src/kernel/events/values.ts";
import { type ChatCompletionsOptions, chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import type { ModelRequest } from "../../src/models/model.ts";
import { answering, ask, BASICS, delta, HELLO, repairing, resultsFor, serve, sse } from "./support.ts";

const STOP = delta({}, "stop");
const ADD = { name: "add", description: "Adds", parameters: { $schema: "draft", type: "object" } };

async function bodyOf(request: Partial<ModelRequest>, options: Partial<ChatCompletionsOptions> = {}) {
  const { fetch, sent } = answering(sse(STOP));
  await ask(chatCompletionsModel({ ...BASICS, fetch, ...options }), request);
  return sent[0];
}

function calling(...calls: [name: string, args: string][]): AssistantMessage {
  const toolCalls = calls.map(([name, args], index) => ({ id: `call_${index}`, name, arguments: args }));
  return { role: "assistant", content: "", toolCalls };
}

describe("fields", () => {
  test("a request is minimal by default", async () => {
    expect(await bodyOf({})).toEqual({
      model: "test-model",
      stream: true,
      stream_options: { include_usage: true },
      messages: [HELLO],
    });
    expect(await bodyOf({}, { includeUsage: false })).not.toHaveProperty("stream_options");
  });

  test("the request's settings are laid over the model's", async () => {
    const body = await bodyOf(
      { tools: [ADD], settings: { temperature: 0, topP: undefined, toolChoice: { name: "add" }, body: { seed: 2 } } },
      {
        settings: {
          temperature: 1,
          topP: 0.5,
          reasoningEffort: "low",
          parallelToolCalls: false,
          body: { seed: 1, user: "u" },
        },
      },
    );
    expect(body).toMatchObject({ temperature: 0, top_p: 0.5, reasoning_effort: "low", seed: 2, user: "u" });
    expect(body).toMatchObject({
      tool_choice: { type: "function", function: { name: "add" } },
      parallel_tool_calls: false,
    });
    expect(body.tools).toEqual([{ type: "function", function: { ...ADD, parameters: { type: "object" } } }]);
  });

  test("settings about tools are left out when there are none", async () => {
    expect(await bodyOf({ settings: { toolChoice: "required", parallelToolCalls: true } })).toEqual(await bodyOf({}));
  });

  test("extra body fields add to the tools and cannot replace the history", async () => {
    const body = await bodyOf({ tools: [ADD], settings: { body: { messages: [], tools: [{ type: "search" }] } } });
    expect(body).toMatchObject({ messages: [HELLO], tools: [{ type: "function" }, { type: "search" }] });
  });

  test("extra body fields can remove all of ours", async () => {
    const { fetch, sent } = answering(sse(delta({ content: "Hi" }, "stop")));
    const body = { model: undefined, stream: undefined, stream_options: undefined };
    await ask(chatCompletionsModel({ ...BASICS, fetch }), { settings: { body } });
    expect(sent).toEqual([{ messages: [HELLO] }]);
  });

  test.each([
    [{}, "max_tokens"],
    [{ baseURL: "" }, "max_completion_tokens"],
    [{ maxTokensField: "max_completion_tokens" }, "max_completion_tokens"],
  ] as const)("with %j the token limit is %s", async (options, field) => {
    const body = await bodyOf({ settings: { maxOutputTokens: 9 } }, options);
    expect(Object.entries(body).filter(([name]) => name.startsWith("max_"))).toEqual([[field, 9]]);
  });

  test.each([
    [
      "every field is required",
      z.object({ a: z.string().nullable(), b: z.array(z.object({ c: z.enum(["x"]) })) }),
      true,
    ],
    ["a nested field is optional", z.object({ b: z.array(z.object({ c: z.string().optional() })) }), false],
    ["it holds a record", z.object({ a: z.record(z.string(), z.number()) }), false],
    ["a field may be anything", z.object({ a: z.unknown() }), false],
    ["a format is not a standard one", z.object({ a: z.url() }), false],
  ])("output is strict or not when %s", async (_, schema, strict) => {
    const { $schema, ...bare } = z.toJSONSchema(schema);
    const body = await bodyOf({ output: { $schema, ...bare } });
    expect(body.response_format).toEqual({
      type: "json_schema",
      json_schema: { name: "output", schema: bare, strict },
    });
  });

  test("output is left out when it is switched off or is not an object", async () => {
    expect(await bodyOf({ output: { type: "object" } }, { responseFormat: false })).toEqual(await bodyOf({}));
    expect(await bodyOf({ output: { type: "array" } })).toEqual(await bodyOf({}));
  });
});

describe("history", () => {
  test("a strict provider accepts whatever a model or a cancel left behind", async () => {
    const { model, provider } = await serve((_, reply) => reply.finish());
    const bad = calling(
      ["a", ""],
      ["a", "[]"],
      ["a", "null"],
      ["a b.c<|x|>", '{"a":'],
      ["", "1"],
      ["n".repeat(99), '{"a": 1}'],
    );
    const empty: ModelMessage = { role: "assistant", content: " \n", toolCalls: [], reasoning: "Hm" };
    const { error } = await ask(repairing(model), {
      messages: [HELLO, empty, HELLO, bad, ...resultsFor(bad), empty, HELLO],
    });

    expect(error).toBeUndefined();
    const messages = provider.requests[0]?.body.messages ?? [];
    expect(messages.map(({ role }) => role).join(" ")).toBe(
      `user assistant user assistant ${"tool ".repeat(6)}assistant user`,
    );
    expect(messages[3]?.tool_calls?.map((call) => call.function.arguments).join(" ")).toBe('{} {} {} {} {} {"a": 1}');
  });

  test("call ids are nine letters and digits, distinct and the same every time", async () => {
    const toolCalls = Array.from({ length: 20_000 }, (_, index) => ({
      id: `call_${index.toString(16).padStart(32, "0")}`,
      name: "a",
      arguments: "{}",
    }));
    const message: AssistantMessage = { role: "assistant", content: "", toolCalls };
    const [asked, ...results] = (await bodyOf({ messages: [message, ...resultsFor(message)] })).messages;
    const ids = asked.tool_calls.map((call: { id: string }) => call.id);

    expect(ids.filter((id: string) => !/^[a-zA-Z0-9]{9}$/.test(id))).toEqual([]);
    expect(new Set(ids).size).toBe(20_000);
    expect(new Set(ids.join("")).size).toBe(62);
    expect(results.map((result: { tool_call_id: string }) => result.tool_call_id)).toEqual(ids);
  });

  test("lone surrogates are repaired, and nothing else is touched", async () => {
    const user: ModelMessage = { role: "user", content: "a\ud83d 🌍 \\ud83d \\\ude00" };
    const { messages } = await bodyOf({ messages: [user, calling(["a", '{"a":"\\uD83D"}'])] });
    expect(messages[0].content).toBe("a\ufffd 🌍 \\ud83d \\\ufffd");
    expect(messages[1].tool_calls[0].function.arguments).toBe('{"a":"\ufffd"}');
  });

  test("a message and a tool are serialized once, however many models and steps send them", async () => {
    const reads: string[] = [];
    const watched = <T extends object>(value: T, field: string) =>
      new Proxy(value, {
        get(target, key) {
          if (key === field) reads.push(field);
          return Reflect.get(target, key);
        },
      });
    const request = { messages: [watched({ ...HELLO }, "content")], tools: [watched({ ...ADD }, "parameters")] };
    expect(await bodyOf(request)).toEqual(await bodyOf(request));
    expect(reads).toEqual(["content", "parameters"]);
  });
});

describe("attachments", () => {
  const IMAGE = { mediaType: "image/png", url: "https://files.example/a.png" };
  const PDF = { mediaType: "application/pdf", url: "data:application/pdf;base64,JVBERg==" };
  const NOTES = { mediaType: "text/plain", name: "notes.txt", url: "data:text/plain;base64,w6ljbGFpcg==" };

  test("each kind goes in the form that the API has for it", async () => {
    const audio = { mediaType: "audio/mpeg", url: "data:audio/mpeg;base64,AAAA" };
    const attachments = [IMAGE, PDF, NOTES, audio, { ...PDF, url: "https://files.example/a.pdf" }];
    expect((await bodyOf({ messages: [{ role: "user", content: "", attachments }] })).messages[0].content).toEqual([
      { type: "image_url", image_url: { url: IMAGE.url } },
      { type: "file", file: { filename: "attachment.pdf", file_data: PDF.url } },
      { type: "text", text: "[Attached: notes.txt]\néclair" },
      { type: "input_audio", input_audio: { data: "AAAA", format: "mp3" } },
      { type: "text", text: expect.stringContaining("https://files.example/a.pdf") },
    ]);
  });

  test("a model that reads only text is told of the rest, in a plain string", async () => {
    const broken = { ...NOTES, name: "broken.txt", url: "data:text/plain;base64,!" };
    const messages: ModelMessage[] = [{ role: "user", content: "Look", attachments: [PDF, NOTES, broken] }];
    expect((await bodyOf({ messages }, { attachments: false })).messages[0].content.split("\n\n")).toEqual([
      "Look",
      "[Attached, but not readable here: a file (application/pdf)]",
      "[Attached: notes.txt]\néclair",
      "[Attached, but not readable here: broken.txt (text/plain)]",
    ]);
  });
});

describe("reasoning state", () => {
  async function replyOf(chunks: object[], options: Partial<ChatCompletionsOptions> = {}) {
    const { fetch } = answering(sse(...chunks, delta({ content: "Hi" }), STOP));
    return (await ask(chatCompletionsModel({ ...BASICS, fetch, ...options }))).message;
  }
  const sentBack = async (message: AssistantMessage, options?: Partial<ChatCompletionsOptions>) =>
    (await bodyOf({ messages: [message] }, options)).messages[0];
  const PLAIN = { role: "assistant", content: "Hi" };

  test.each(["reasoning", "reasoning_content"])(
    "%s goes back under its own name, to its origin only",
    async (field) => {
      const message = await replyOf([delta({ [field]: "Thinking" })]);
      expect(JSON.stringify(message.providerState)).not.toContain("Thinking");
      expect(await sentBack(message)).toEqual({ ...PLAIN, [field]: "Thinking" });
      expect(await sentBack(message, { model: "other" })).toEqual(PLAIN);
      expect(await sentBack(message, { baseURL: "http://127.0.0.1/other" })).toEqual(PLAIN);
      expect(await sentBack(message, { providerState: false })).toEqual(PLAIN);
      expect(await sentBack(message, { apiKey: "rotated", baseURL: `${BASICS.baseURL}/` })).toHaveProperty(field);
    },
  );

  test("none is kept when it is switched off or there is none", async () => {
    expect((await replyOf([delta({ reasoning: "Hm" })], { providerState: false })).providerState).toBeUndefined();
    expect((await replyOf([])).providerState).toBeUndefined();
  });

  test("a model that sends reasoning_content gets one on every assistant message", async () => {
    const foreign = calling(["a", "{}"]);
    const messages = [
      foreign,
      ...resultsFor(foreign),
      await replyOf([]),
      HELLO,
      await replyOf([delta({ reasoning_content: "Hm" })]),
    ];
    const sent = (await bodyOf({ messages })).messages.map(
      (message: Record<string, string>) => message.reasoning_content,
    );
    expect(sent).toEqual(["", undefined, "", undefined, "Hm"]);
    expect(await sentBack(foreign, { requireReasoningContent: true })).toMatchObject({ reasoning_content: "" });
  });

  test("details go back joined and signed, and without their text once it has been dropped", async () => {
    const text = (fields: object) => ({ type: "reasoning.text", index: 0, ...fields });
    const sealed = { type: "reasoning.encrypted", data: "sealed", index: 0 };
    const fragments = [
      text({ text: "Think", signature: "" }),
      text({ text: "ing" }),
      text({ signature: "sig" }),
      sealed,
      sealed,
    ];
    const message = await replyOf(fragments.map((fragment) => delta({ reasoning_details: [fragment] })));

    expect(message.reasoning).toBe("Thinking");
    expect(JSON.stringify(message.providerState)).not.toContain("Think");
    expect((await sentBack({ ...message, reasoning: "***" })).reasoning_details).toEqual([sealed, sealed]);
    expect((await sentBack(message)).reasoning_details).toEqual([
      text({ text: "Thinking", signature: "sig" }),
      sealed,
      sealed,
    ]);
    const { origin = "", data } = message.providerState ?? {};
    const withoutQuoted = await sentBack({ ...message, providerState: { origin, data } });
    expect(withoutQuoted).toEqual({ ...PLAIN, reasoning_details: [sealed, sealed] });
  });

  test("details that format 1 stored with their text go back as they are", async () => {
    const { origin = "" } = (await replyOf([delta({ reasoning: "Hm" })])).providerState ?? {};
    const quoted = [{ type: "reasoning.text", text: "Hm", signature: "sig" }];
    const providerState = { origin, data: { details: [null] }, quoted };
    const sent = await sentBack({ role: "assistant", content: "Hi", reasoning: "Hm", toolCalls: [], providerState });
    expect(sent).toEqual({ ...PLAIN, reasoning_details: quoted });
  });

  test("thinking that came as parts of the content goes back so, to its origin only", async () => {
    const thinking = (text: string) => ({ type: "thinking", thinking: [{ type: "text", text }] });
    const message = await replyOf([delta({ content: [thinking("H")] }), delta({ content: [thinking("m")] })]);
    expect((await sentBack(message)).content).toEqual([thinking("Hm"), { type: "text", text: "Hi" }]);
    expect(await sentBack(message, { model: "other" })).toEqual(PLAIN);
  });

  const extra_content = { google: { thought_signature: "sig" } };
  const first = { id: "1", function: { name: "a", arguments: "{}" } };
  const second = { id: "2", function: { name: "b", arguments: "{}" } };
  const extras = (sent: { tool_calls: { extra_content?: object }[] }) =>
    sent.tool_calls.map((call) => call.extra_content);

  test.each([
    ["on the call", [{ ...first, extra_content }, second]],
    ["in a delta after it", [first, { extra_content }, second]],
    ["in a delta before it", [{ extra_content }, first, second]],
  ])("a signature that comes %s goes back on that call", async (_, fragments) => {
    const message = await replyOf(fragments.map((fragment) => delta({ tool_calls: [fragment] })));
    expect(extras(await sentBack(message))).toEqual([extra_content, undefined]);
    expect(extras(await sentBack(message, { model: "other" }))).toEqual([undefined, undefined]);
  });

  test("a signature stays on the first call when a hook has changed the calls", async () => {
    const message = await replyOf([delta({ tool_calls: [{ ...first, extra_content }, second] })]);
    expect(extras(await sentBack({ ...message, toolCalls: message.toolCalls.slice(1) }))).toEqual([extra_content]);
    expect(await sentBack({ ...message, toolCalls: [] })).toEqual(PLAIN);
  });

  test("another model's calls can be given a stand-in signature", async () => {
    const sent = await sentBack(calling(["a", "{}"], ["b", "{}"]), { unsignedCallContent: extra_content });
    expect(extras(sent)).toEqual([extra_content, undefined]);
  });
});
