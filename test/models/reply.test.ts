import * as fc from "fast-check";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { fallbackModel } from "../../src/models/attempts.ts";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import type { Model, ModelDelta, ReplyEnd, ReplySink } from "../../src/models/model.ts";
import {
  finalText,
  hasReasoningState,
  partsOf,
  ReplyBuilder,
  revised,
  withoutReasoningState,
} from "../../src/models/reply.ts";
import { complete } from "../../src/models/request.ts";
import { answering, ask, BASICS, delta, HELLO, repairing, sse } from "./support.ts";

const REQUEST = { messages: [HELLO], tools: [], settings: {} };
const text = (content: string, part?: number): ModelDelta => ({ kind: "text", content, part });
const thought = (content: string, part?: number): ModelDelta => ({ kind: "reasoning", content, part });
const call = (index: number, part?: number): ModelDelta => ({
  kind: "toolCall",
  index,
  name: "add",
  content: "{}",
  part,
});

function streaming(deltas: ModelDelta[], end: Partial<ReplyEnd> = {}, options: Partial<Model> = {}): Model {
  return {
    name: "own",
    contextWindow: 1000,
    ...options,
    async generate(_, sink) {
      for (const each of deltas) await sink.delta(each);
      return { finishReason: "stop", ...end };
    },
  };
}
const replyOf = async (...given: Parameters<typeof streaming>) =>
  (await complete(streaming(...given), REQUEST)).message;
const outline = (...given: Parameters<typeof partsOf>) =>
  partsOf(...given).map((part) =>
    [part.kind, "content" in part && part.content, part.data, part.quoted].filter(Boolean).join(" "),
  );

describe("parts", () => {
  const DELTAS = [thought("Hm", 0), text("Looking. ", 1), call(0, 3), call(1, 4), text("Found", 5)];
  const END: Partial<ReplyEnd> = {
    providerState: { origin: "here" },
    parts: [
      { id: 0, kind: "reasoning", quoted: "signature" },
      { id: 1, kind: "text", interim: true, quoted: "cited" },
      { id: 2, kind: "provider", data: "search" },
      { id: 3, kind: "toolCall", data: "first" },
      { id: 4, kind: "toolCall", data: "second", quoted: "input" },
      { id: 5, kind: "text", quoted: "source" },
      { id: 6, kind: "text", data: "sealed" },
    ],
  };
  const BARE = ["reasoning Hm", "text Looking. ", "toolCall", "toolCall", "text Found"];

  test("a plain reply stores none, and reads as parts all the same", async () => {
    const message = await replyOf([thought("H"), thought("m"), text("Hi"), call(0)]);
    expect(Object.keys(message)).toEqual(["role", "content", "toolCalls", "reasoning"]);
    expect(outline(message)).toEqual(["reasoning Hm", "text Hi", "toolCall"]);
    expect(withoutReasoningState(message)).toBe(message);
  });

  test("any other order is kept, with no second copy of the words", async () => {
    const message = await replyOf([text("One"), call(0), thought("Hm"), text("Two")]);
    expect(message.content).toBe("OneTwo");
    expect(outline(message)).toEqual(["text One", "toolCall", "reasoning Hm", "text Two"]);
    expect(JSON.stringify(message.parts)).not.toMatch(/One|Two|Hm|add/);
  });

  test("each has its fields for its origin, and for no other", async () => {
    const message = await replyOf(DELTAS, END);
    expect(outline(message, "here").join("|")).toBe(
      "reasoning Hm signature|text Looking.  cited|provider search|toolCall first|toolCall second input|text Found source|text sealed",
    );
    expect(outline(message, "there")).toEqual([...BARE, "text"]);
    expect(finalText(message)).toBe("Found");
  });

  test("the state can be taken off, and the words and their order stay", async () => {
    const message = await replyOf(DELTAS, END);
    const bare = withoutReasoningState(message);
    expect([message, bare].map(hasReasoningState)).toEqual([true, false]);
    expect(JSON.stringify(bare)).not.toMatch(/data|quoted|here/);
    expect([outline(bare), finalText(bare)]).toEqual([BARE, "Found"]);
  });

  test("a hook's changes take with them what quoted the old words, and leave the rest", async () => {
    const message = await replyOf(DELTAS, END);
    const toolCalls = [{ ...message.toolCalls[1], arguments: '{"a":1}' }];
    const edited = revised(message, { content: "*** Found", toolCalls });
    expect(outline(edited, "here").join("|")).toBe(
      "text *** |provider search|toolCall second|text Found source|text sealed",
    );
    expect(JSON.stringify(edited)).not.toMatch(/Hm|Looking|signature|cited|first|input/);
    expect(revised(message, message)).toEqual(message);
  });

  test("so do a hook's changes to a delta", () => {
    const reply = new ReplyBuilder();
    for (const each of DELTAS) reply.add(each, each.content.replace("Hm", "**"));
    const message = reply.message({ ...END, providerState: { origin: "here", quoted: "Hm" } });
    expect(JSON.stringify(message)).not.toMatch(/Hm|signature/);
    expect(outline(message, "here")).toContain("text Found source");
  });

  test("whatever the words become, the parts hold exactly those", async () => {
    const message = await replyOf(DELTAS, END);
    const words = fc.array(fc.constantFrom("Looking. ", "Found", "Hm", "x")).map((pieces) => pieces.join(""));
    const calls = fc.shuffledSubarray([...message.toolCalls, { id: "new", name: "add", arguments: "{}" }]);
    const property = fc.property(words, words, calls, (content, reasoning, toolCalls) => {
      for (const edited of [
        revised(message, { content, reasoning, toolCalls }),
        { ...message, content, reasoning, toolCalls },
      ]) {
        const parts = partsOf(edited, "here");
        const of = (kind: string) =>
          parts.map((part) => (part.kind === kind && "content" in part ? part.content : "")).join("");
        expect([of("text"), of("reasoning")]).toEqual([content, reasoning]);
        expect(parts.flatMap((part) => ("call" in part ? part.call : []))).toEqual(toolCalls);
      }
    });
    await fc.assert(property, { seed: 1 });
  });

  test("a stream that alternates without end keeps a bounded number", async () => {
    const message = await replyOf(Array.from({ length: 10_000 }, (_, index) => (index % 2 ? text("a") : thought("b"))));
    expect([message.content.length, message.parts?.length]).toEqual([5000, 4096]);
  });
});

describe("reasoning in the text", () => {
  test.each<[string, string | undefined, string, Model["thinkTag"]?]>([
    ['\n<think>\n```json\n{"a":1}\n``` <b</think>\n\n{"a":2}', '```json\n{"a":1}\n``` <b', '{"a":2}'],
    ["<think>\n\n</think>\n\nHi", undefined, "Hi"],
    ["<think>a</think> <think>b</think>Hi", "ab", "Hi"],
    ["<think>cut off </thi", "cut off </thi", ""],
    [" <thin", undefined, " <thin"],
    [" <thing>", undefined, " <thing>"],
    ["Use <think>a</think> tags", undefined, "Use <think>a</think> tags"],
    ["Hm</think>\nHi", "Hm", "Hi", "implied"],
    ["<think>Hm</think>Hi", "Hm", "Hi", "implied"],
    ["<think>Hm</think>Hi", undefined, "<think>Hm</think>Hi", "ignored"],
  ])("%j is read the same however it is split", async (whole, reasoning, content, thinkTag) => {
    const halves = Array.from(whole, (_, at) => [whole.slice(0, at), whole.slice(at)]);
    for (const pieces of [[...whole], ...halves]) {
      const message = await replyOf(
        pieces.map((piece) => text(piece)),
        {},
        { thinkTag },
      );
      expect([message.reasoning, message.content]).toEqual([reasoning, content]);
    }
  });

  test("an implied tag is not assumed once the server has sent reasoning itself", async () => {
    expect(await replyOf([thought("Hm"), text("Hi")], {}, { thinkTag: "implied" })).toMatchObject({ content: "Hi" });
  });

  test("what was held back comes before a call", async () => {
    expect(outline(await replyOf([text("<"), call(0)]))).toEqual(["text <", "toolCall"]);
  });

  test("the final text leaves out a draft whose opening tag was the template's, and nothing inside JSON", async () => {
    expect(finalText(await replyOf([text('```\n{"a":1}\n```</think>\n\n{"a":2}')]))).toBe('{"a":2}');
    expect(finalText(await replyOf([text('{"a":"</think>\\n"}')]))).toBe('{"a":"</think>\\n"}');
  });
});

describe("time-outs", () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  /** A model that never ends and ignores its signal, whose sink the test drives. */
  function stuck() {
    const sinks: ReplySink[] = [];
    const generate = (_: unknown, sink: ReplySink) => new Promise<never>(() => sinks.push(sink));
    return {
      sinks,
      model: { name: "own", contextWindow: 1000, firstTokenTimeoutMs: 9000, nextTokenTimeoutMs: 100, generate },
    };
  }

  test("end a model that ignores its signal, which is asked once more and no more", async () => {
    const { model, sinks } = stuck();
    const outcome = complete(fallbackModel([model]), REQUEST).catch((error) => error);
    await vi.advanceTimersByTimeAsync(20_000);
    expect(await outcome).toMatchObject({ code: "provider_timeout" });
    expect(sinks.map(({ signal }) => signal.aborted)).toEqual([true, true]);
    expect(() => sinks[0].delta(text("Late"))).toThrow("did not start");
    expect(vi.getTimerCount()).toBe(0);
  });

  test("are put off by progress, and not by empty deltas or time in hooks", async () => {
    const { model, sinks } = stuck();
    const outcome = ask(
      repairing(model),
      {},
      { delta: ({ content }) => (content ? new Promise((done) => setTimeout(done, 7000)) : undefined) },
    );
    const [{ delta, progress, signal }] = sinks;
    await vi.advanceTimersByTimeAsync(8000);
    progress?.();
    await vi.advanceTimersByTimeAsync(8000);
    await Promise.all([delta(text("Hi")), vi.advanceTimersByTimeAsync(7099)]);
    expect(signal.aborted).toBe(false);
    await delta(text(""));
    await vi.advanceTimersByTimeAsync(1);
    expect((await outcome).error?.message).toContain("stalled");
  });

  test("take one timer for a built-in model, and count its hidden reasoning", async () => {
    const { readable, writable } = new TransformStream();
    const writer = writable.getWriter();
    const model = chatCompletionsModel({
      ...BASICS,
      firstTokenTimeoutMs: 100,
      fetch: async () => new Response(readable),
    });
    const outcome = ask(repairing(fallbackModel([model])));
    for (let count = 0; count < 5; count++) {
      await writer.write(new TextEncoder().encode(sse(delta({ reasoning_details: [{ data: "sealed" }] }))));
      await vi.advanceTimersByTimeAsync(90);
      expect(vi.getTimerCount()).toBe(1);
    }
    await vi.advanceTimersByTimeAsync(10);
    expect((await outcome).error?.code).toBe("provider_timeout");
  });
});

test("a model may pass its sink to two others, each with its own fetch", async () => {
  const [down, up] = [answering("", { status: 503 }), answering(sse(delta({ content: "Hi" }, "stop")))].map(
    ({ fetch }) => chatCompletionsModel({ ...BASICS, fetch }),
  );
  const model: Model = { ...down, generate: (...given) => down.generate(...given).catch(() => up.generate(...given)) };
  expect((await complete(model, REQUEST)).message.content).toBe("Hi");
});
