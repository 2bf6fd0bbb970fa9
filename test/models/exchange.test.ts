import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import type { ReplySink } from "../../src/models/model.ts";
import type { ProviderReply } from "../support/provider.ts";
import { ask, BASICS, DONE, delta, serve, sse } from "./support.ts";

describe("over a socket", () => {
  test("each piece reaches the sink before the next is written", async () => {
    const seen = Promise.withResolvers<void>();
    const { model } = await serve(async (_, reply) => {
      reply.text("One");
      await seen.promise;
      reply.toolCall("add", { a: 1 });
      reply.finish({ usage: { inputTokens: 7, outputTokens: 3 } });
    });
    expect(await ask(model, {}, { delta: () => seen.resolve() })).toMatchObject({
      content: "One",
      calls: [["add", '{"a":1}']],
      usage: { inputTokens: 7, outputTokens: 3 },
    });
  });

  test.each(["before", "after"])("an abort %s the first token closes the connection", async (when) => {
    const controller = new AbortController();
    const abort = () => controller.abort("Cancelled");
    const { model, provider } = await serve((_, reply) => (when === "before" ? abort() : reply.text("One")));
    await expect(ask(model, {}, { signal: controller.signal, delta: abort })).rejects.toBe("Cancelled");
    await expect.poll(() => provider.requests[0]?.aborted).toBe(true);
  });

  test("a sink that throws closes the connection, and its error is passed on", async () => {
    const { model, provider } = await serve((_, reply) => reply.text("One"));
    await expect(ask(model, {}, { delta: () => Promise.reject("Hook failed") })).rejects.toBe("Hook failed");
    await expect.poll(() => provider.requests[0]?.aborted).toBe(true);
  });

  test("a dropped connection is worth a retry, unless the reply was whole", async () => {
    const { model } = await serve(({ index }, reply) => {
      if (index > 0) reply.text("One");
      if (index > 1) reply.raw(sse(delta({}, "stop")));
      reply.cut();
    });
    expect((await ask(model)).error).toMatchObject({ code: "provider_unavailable", retryable: true, refused: true });
    expect((await ask(model)).error).toMatchObject({ code: "provider_unavailable", retryable: true, refused: false });
    expect(await ask(model)).toMatchObject({ content: "One", finishReason: "stop" });
  });

  test("an oversized request is an overflow", async () => {
    const { model } = await serve((_, reply) => reply.finish(), {}, { contextWindow: 50 });
    const { error } = await ask(model, { messages: [{ role: "user", content: "word ".repeat(100) }] });
    expect(error?.code).toBe("context_overflow");
  });

  const MEGABYTE = "x".repeat(1024 * 1024);

  test.each([
    ["text", 5, (reply: ProviderReply) => reply.text(MEGABYTE)],
    ["line", 9, (reply: ProviderReply) => reply.raw(`data: ${MEGABYTE}`)],
    ["run of calls", 1100, (reply: ProviderReply) => reply.toolCall("again")],
  ])("an endless %s is cut off for good", async (_, times, write) => {
    const { model, provider } = await serve((_, reply) => Array.from({ length: times }, () => write(reply)));
    expect((await ask(model)).error).toMatchObject({ retryable: false, message: expect.stringContaining("size") });
    await expect.poll(() => provider.requests[0]?.aborted).toBe(true);
  });
});

test("only the start of an endless error is read", async () => {
  const cancel = vi.fn();
  const body = new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(999).fill(97)), cancel });
  const { error } = await ask(
    chatCompletionsModel({ ...BASICS, fetch: async () => new Response(body, { status: 500 }) }),
  );
  expect(error?.detail).toHaveLength(2000);
  expect(cancel).toHaveBeenCalled();
});

describe("on a fake clock", () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());
  const TIMEOUTS = { ...BASICS, firstTokenTimeoutMs: 60_000, nextTokenTimeoutMs: 10_000 };
  const WORD = sse(delta({ content: "word" }));

  /** A request whose body the test writes. Its `fetch` ignores the signal, as a careless one would. */
  function start(sink?: Partial<ReplySink>, status = 200) {
    const { readable, writable } = new TransformStream();
    const writer = writable.getWriter();
    const model = chatCompletionsModel({ ...TIMEOUTS, fetch: async () => new Response(readable, { status }) });
    const state: { outcome?: unknown } = {};
    const keep = (outcome: unknown) => Object.assign(state, { outcome });
    ask(model, {}, sink).then(keep, keep);
    const after = async (text: string, waitMs: number) => {
      writer.write(new TextEncoder().encode(text)).catch(() => {});
      await vi.advanceTimersByTimeAsync(waitMs);
      return state.outcome;
    };
    return { after };
  }
  const TIMED_OUT = { error: { code: "provider_timeout", retryable: true, refused: false } };

  test("comments and empty chunks do not put off the first token's deadline", async () => {
    const { after } = start();
    expect(await after(": wait\n\n", 30_000)).toBeUndefined();
    expect(await after(sse(delta({ role: "assistant", content: "" })), 29_999)).toBeUndefined();
    expect(await after(": wait\n\n", 1)).toMatchObject(TIMED_OUT);
    expect(vi.getTimerCount()).toBe(0);
  });

  test("a slow reply may go on, until only comments come", async () => {
    const { after } = start();
    for (let words = 0; words < 20; words++) expect(await after(WORD, 9000)).toBeUndefined();
    expect(await after(": wait\n\n", 1000)).toMatchObject(TIMED_OUT);
  });

  test("a response that never comes times out", async () => {
    const outcome = ask(chatCompletionsModel({ ...TIMEOUTS, fetch: () => new Promise(() => {}) }));
    await vi.advanceTimersByTimeAsync(60_000);
    expect(await outcome).toMatchObject(TIMED_OUT);
  });

  test("time spent in the sink is not the provider's stall", async () => {
    const hook = Promise.withResolvers<void>();
    const { after } = start({ delta: () => hook.promise });
    expect(await after(WORD, 500_000)).toBeUndefined();
    hook.resolve();
    expect(await after("", 9999)).toBeUndefined();
    expect(await after("", 1)).toMatchObject(TIMED_OUT);
  });

  test.each([
    ["[DONE]", DONE, 100],
    ["its finish reason", sse(delta({}, "stop")), 5000],
  ])("a reply is whole though the connection stays open after %s", async (_, last, waitMs) => {
    expect(await start().after(WORD + last, waitMs)).toMatchObject({ content: "word", finishReason: "stop" });
    expect(vi.getTimerCount()).toBe(0);
  });

  test("an error whose body stalls is judged by what came", async () => {
    expect(await start({}, 401).after("{", 5000)).toMatchObject({ error: { code: "provider_auth" } });
  });

  test("an abort delivers nothing more and leaves no timer", async () => {
    const controller = new AbortController();
    const delta = vi.fn(() => controller.abort("Cancelled"));
    expect(await start({ signal: controller.signal, delta }).after(WORD + WORD, 0)).toBe("Cancelled");
    expect(delta).toHaveBeenCalledTimes(1);
    expect(vi.getTimerCount()).toBe(0);
  });
});
