import { expect, test } from "vitest";
import { applyEvents, viewOf } from "../../src/client/fold.ts";
import { EMPTY_VIEW } from "../../src/client/view.ts";

// Earlier releases stored such a failure for a message whose `onUserMessage` threw.
test("a failure during another turn is over when that turn completes", () => {
  const usage = { inputTokens: 0, outputTokens: 0 };
  const events = [
    { turn: "good", desc: { type: "PreConversation", trigger: "message" } },
    { turn: "bad", desc: { type: "Failed", error: { code: "internal", message: "No" }, usage } },
    { turn: "good", desc: { type: "PostConversation", reason: "completed", usage } },
  ].map((event, at) => ({ seq: at + 1, id: `${at}`, created: 0, ...event }));
  expect(applyEvents(EMPTY_VIEW, events.slice(0, 2)).failure).toMatchObject({ code: "internal" });
  expect(applyEvents(EMPTY_VIEW, events).failure).toBeUndefined();
});

test("a provider's result that comes after a pause joins its call", () => {
  const call = { id: "a", name: "web_search", arguments: "{}" };
  const events = [call, { ...call, arguments: "", result: 1 }].map((entry, at) => ({
    seq: at + 1,
    id: `${at}`,
    created: 0,
    desc: { type: "AssistantMessage", content: "", toolCalls: [], finishReason: "stop", providerCalls: [entry] },
  }));
  const { messages } = applyEvents(EMPTY_VIEW, events);
  expect(messages.map(({ providerCalls }) => providerCalls)).toEqual([[{ ...call, result: 1 }], []]);
});

test("a view that has been given out stays as it is, and deltas copy none of its lists", () => {
  const message = (seq) => ({ seq, id: `${seq}`, created: 0, desc: { type: "UserMessage", content: `${seq}` } });
  const first = applyEvents(EMPTY_VIEW, [message(1)]);
  const second = applyEvents(first, [message(2), message(3)]);
  expect([EMPTY_VIEW, first, second].map(({ messages }) => messages.length)).toEqual([0, 1, 3]);

  const third = applyEvents(second, [
    { id: "reply", created: 0, desc: { type: "AssistantMessageDelta", content: "Hi" } },
    { id: "live", created: 0, desc: { type: "ToolProgress", toolCallId: "call", data: 1 } },
  ]);
  expect(Object.keys(third).filter((key) => third[key] !== second[key])).toEqual(["progress", "reply"]);
});

test("a loaded view continues from its open calls, and those that do not change keep their identity", () => {
  const call = (id) => ({ id, name: "book", arguments: "{}" });
  const loaded = viewOf({
    status: "running",
    messages: [{ role: "assistant", content: "", toolCalls: [call("a"), call("b")] }],
    endings: [],
    suspendedCalls: [{ ...call("a"), deadline: 1, child: "sub", progress: 1 }],
    pendingCalls: [{ ...call("x"), kind: "approval", child: "sub", via: "a", parent: "a" }],
    queued: [],
    cursor: "5",
  });
  const after = (view, desc) => applyEvents(view, [{ seq: view.seq + 1, id: "event", created: 0, desc }]);

  const next = after(loaded, { type: "ToolCallSuspended", toolCallId: "b", deadline: 2 });
  expect(next.suspendedCalls[1]).toEqual({ ...call("b"), deadline: 2 });
  expect(next.suspendedCalls[0]).toBe(loaded.suspendedCalls[0]);
  expect(next.pendingCalls).toBe(loaded.pendingCalls);
  expect(next.progress).toBe(loaded.progress);

  const last = after(next, { type: "PostToolCall", toolCall: call("a"), rendered: "" });
  expect([last.pendingCalls, last.suspendedCalls.length, last.progress]).toEqual([[], 1, {}]);
});
