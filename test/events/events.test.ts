import {
  AgentEvent,
  AgentEventTarget,
  createEvent,
  ExternalEventQueue,
  isCancellation,
  isIncoming,
  isStarting,
  isStopping,
} from "turnlog";
import { describe, expect, test, vi } from "vitest";
import { publicView } from "../../src/kernel/events/privacy.ts";
import { parsedArguments } from "../../src/kernel/events/values.ts";
import { gate } from "../agent/support.ts";

const usage = {
  inputTokens: 9,
  outputTokens: 4,
  cachedInputTokens: 2,
  reasoningTokens: 1,
  model: "m",
  estimated: true,
};
const toolCall = { id: "call_1", name: "add", arguments: "{}" };
const payload = {
  content: "hi",
  attachments: [{ mediaType: "image/png", name: "a", url: "data:," }],
  meta: { a: [1] },
};
const user = { id: "SECRET", owner: "o", admin: true, claims: { role: "x" } };

/** Format 1, with every field. Stored conversations hold these, so none may be renamed or dropped. */
const PINNED = [
  { type: "ModelLoaded", name: "m" },
  { type: "SystemPromptSet", prompt: "SECRET" },
  { type: "ToolAdded", tool: { name: "SECRET", description: "d", parameters: { type: "object" } } },
  { type: "ToolRemoved", name: "SECRET" },
  {
    type: "ToolCallRequested",
    toolCall,
    parent: "SECRET",
    readOnly: true,
    prompt: true,
    unlisted: { editable: { type: "object" } },
  },
  { type: "StepRecorded", parent: "call_0", stepId: "clock", value: "SECRET" },
  { type: "HandlerReleased", toolCallId: "SECRET", needsRoom: true, parent: "call_0" },
  { type: "HandlerResumed", toolCallId: "SECRET", parent: "call_0" },
  { type: "ToolCallPending", toolCall, parent: "call_0", kind: "question", message: "?", schema: { type: "string" } },
  { type: "ToolCallPending", toolCall, parent: "call_0", kind: "signIn", signIn: { url: "SECRET", userId: "SECRET" } },
  { type: "ToolsListed", content: "SECRET", userId: "SECRET" },
  {
    type: "MessageQueued",
    messageId: "m1",
    kind: "turn",
    ...payload,
    at: 5,
    user,
    digest: "SECRET",
    stop: { detail: "SECRET" },
  },
  { type: "MessageQueued", messageId: "m2", kind: "diagnostics", content: "SECRET" },
  { type: "MessageUnqueued", messageId: "m1", withdrawn: true },
  { type: "UserMessage", ...payload, messageId: "m1", steered: true },
  { type: "Diagnostics", content: "SECRET", repair: true },
  { type: "Cancelled" },
  { type: "PreConversation", trigger: "answers", continues: "m0", user, digest: "SECRET" },
  { type: "PostConversation", reason: "stopped", detail: "why", output: { a: null }, usage },
  { type: "Failed", error: { code: "internal", message: "m" }, usage, cause: "SECRET" },
  { type: "TokenCounted", tokenCount: 10, budget: 100, fixedTokens: 3 },
  { type: "SummaryAttempted", range: [1, 2], failed: true },
  { type: "RequestUnanswered", model: "m", changes: [{ type: "FactsSet", content: "SECRET" }], edited: "SECRET" },
  {
    type: "PruningPlanned",
    steps: [
      { type: "ContextPruned", originTokenCount: 10, prunedTokenCount: 5, summary: "SECRET", unsummarized: [[1, 2]] },
    ],
  },
  {
    type: "OmissionsChanged",
    model: "m",
    causes: [
      { id: "e1", part: "file", index: 0, name: "SECRET", cause: "provider_rejected", sinceTurn: 0, retryTurn: 1 },
    ],
    suspects: 2,
    failing: 1,
  },
  { type: "RequestClosed", requestId: "SECRET", usage },
  { type: "Redacted", by: "u" },
  { type: "Pruned", id: "e1", keptChars: 200, rejected: true },
  { type: "Pruned", id: "e1", sameAs: 3 },
  { type: "Pruned", id: "e1", outdated: true },
  { type: "ContextPruned", originTokenCount: 10, prunedTokenCount: 5, beforeSeq: 3, kept: [{ seq: 2, removed: true }] },
  { type: "PostToolCall", toolCall, result: "a", rendered: "a", kept: { readOnly: true, key: "SECRET" } },
  { type: "ContextPruned", originTokenCount: 10, prunedTokenCount: 5, beforeSeq: 3, summary: "SECRET", usage },
  { type: "AssistantMessageDelta", content: "a" },
  { type: "ReasoningDelta", content: "r" },
  { type: "ToolCallDelta", content: "{", toolCallId: "call_1", name: "add" },
  { type: "StepRetried", attempt: 1, cause: "restart", usage, detail: "SECRET" },
  {
    type: "AssistantMessage",
    content: "a",
    toolCalls: [toolCall],
    reasoning: "r",
    finishReason: "tool_calls",
    usage,
    providerState: { origin: "o", data: "SECRET", quoted: 1 },
    parts: [{ kind: "text", chars: 1, interim: true, data: "SECRET", quoted: "SECRET" }],
  },
  { type: "PreToolCall", toolCall },
  { type: "ToolProgress", toolCallId: "call_1", data: 0.5 },
  { type: "PostToolCall", toolCall, result: null, rendered: "null", cut: true },
  { type: "PostToolCall", toolCall, error: "Tool failed", code: "failed", rendered: "Error", cause: "SECRET" },
  { type: "ToolCallPending", toolCall, kind: "approval", whileWaiting: "queue" },
  {
    type: "ToolCallAnswered",
    toolCallId: "call_1",
    approved: true,
    comment: "c",
    params: {},
    result: 1,
    error: "e",
    by: "u",
    digest: "SECRET",
  },
  { type: "StoreChanged", name: "s", value: "SECRET" },
  { type: "StoreChanged", name: "s", value: 1, public: true },
  { type: "FactsSet", content: "SECRET" },
  { type: "FileExpires", fileId: "SECRET", at: 1 },
  { type: "FileConverted", fileId: "SECRET", variantId: "documents", reason: "It is locked." },
  {
    type: "McpToolsListed",
    listId: "SECRET",
    tools: [{ spec: { name: "a", description: "", parameters: {} }, toolId: "a" }],
  },
  { type: "McpListChecked", listId: "SECRET", freshUntil: 1, failure: "down" },
  { type: "ToolsUnavailable", server: "tracker", message: "It is down." },
  { type: "FilesPrepared", id: "m", files: [{ index: 0, fileId: "SECRET", cause: "file_unreadable", reason: "No." }] },
  { type: "FileStored", fileId: "SECRET", mediaType: "image/png", name: "a.png", size: 1, by: "u" },
  { type: "DeliveryAttempted", id: "SECRET", attempt: 1, retryAt: 1 },
  { type: "DeliverySettled", id: "d", delivered: false, cause: "SECRET" },
  { type: "MessageRescheduled", messageId: "m1", at: 9, skipped: true },
  { type: "Appended", by: "u" },
  { type: "Paused", by: "u" },
  { type: "Resumed", by: "u" },
  { type: "TitleSet", title: "A title" },
  { type: "Forked", fork: "f", from: "c", by: "u", digest: "SECRET" },
  { type: "UsageCounted", usage, requestId: "SECRET", child: "c" },
  {
    type: "ToolCallSuspended",
    toolCallId: "c1",
    deadline: 9,
    background: true,
    child: "c",
    brief: { agent: "SECRET", task: "SECRET", asks: true, tells: false },
  },
  { type: "ToolCallReported", toolCallId: "c1", result: "SECRET", error: "SECRET", code: "timeout", digest: "SECRET" },
  { type: "ToolCallFinished", toolCall: { id: "c1", name: "n", arguments: "{}" }, result: 1 },
  { type: "ToolCallSuspended", toolCallId: "c1_1", parent: "c1", deadline: 9, pollState: "SECRET", pollAt: 8 },
  { type: "JobPolled", toolCallId: "SECRET", pollAt: 8 },
  { type: "TurnSlept" },
  {
    type: "ChildStarted",
    parent: "SECRET",
    root: "p",
    toolCallId: "c1",
    agent: "a",
    depth: 1,
    asks: false,
    tells: false,
  },
  { type: "ChildHeard", toolCallId: "SECRET", childSeq: 1, total: usage },
  { type: "RequestOpened", requestId: "SECRET", kind: "reply", estimate: usage, turnId: "m1", user: { id: "u" } },
  { type: "AgentConfigured", turnEndRetry: { maxAttempts: 12, delayMs: 2000 }, features: { usage: true, idleMs: 9 } },
  { type: "Watched", usage: true, title: true, idleMs: 9 },
  { type: "Erased", agent: "SECRET" },
  { type: "DeliveryOwed", id: "SECRET", errand: { kind: "index" }, outlives: true },
  { type: "Rewound", toSeq: 3 },
  { type: "StopRequested", detail: "SECRET" },
  { type: "HookRan", hook: "after:toolCall", toolCallId: "SECRET" },
  { type: "TurnEndWatched", retry: { maxAttempts: 12, delayMs: 2000 } },
  { type: "TurnEndAttempted", turnId: "SECRET", attempt: 1, retryAt: 9 },
  { type: "TurnEndSettled", turnId: "m1", delivered: false, cause: "SECRET" },
];
const events = PINNED.map((desc) => ({ seq: 1, id: "e1", created: 7, turn: "m1", desc }));

describe("the vocabulary", () => {
  test("every type is pinned", () => {
    const types = AgentEvent.unwrap().shape.desc.options.map((option) => option.shape.type.value);
    expect(new Set(PINNED.map(({ type }) => type))).toEqual(new Set(types));
  });

  test.each(events)("$desc.type round-trips JSON with all its fields", (event) => {
    expect(AgentEvent.parse(JSON.parse(JSON.stringify(event)))).toStrictEqual(event);
  });

  test("an unknown field is ignored and a malformed event is refused", () => {
    expect(AgentEvent.parse({ id: "e", created: 1, desc: { type: "Cancelled", later: 1 } }).desc).toEqual({
      type: "Cancelled",
    });
    expect(AgentEvent.safeParse({ id: "e", created: 1, desc: { type: "UserMessage" } }).success).toBe(false);
  });

  test("the public view has nothing private, and leaves the event itself alone", () => {
    const before = JSON.stringify(events);
    const shown = events.map(publicView).filter(Boolean);
    expect(JSON.stringify(shown)).not.toContain("SECRET");
    expect(shown).toHaveLength(45);
    expect(JSON.stringify(events)).toBe(before);
  });

  test.each([
    [isIncoming, ["UserMessage", "Diagnostics", "Cancelled"]],
    [isStarting, ["PreConversation"]],
    [isStopping, ["PostConversation", "Failed"]],
    [isCancellation, ["Cancelled"]],
  ])("%o picks %j", (predicate, types) => {
    expect(events.filter(predicate).map(({ desc }) => desc.type)).toEqual(types);
  });

  test("createEvent makes an id and a time unless they are given", () => {
    expect(createEvent({ type: "Cancelled" }, { id: "a", created: 1 })).toStrictEqual({
      id: "a",
      created: 1,
      desc: { type: "Cancelled" },
    });
    expect(createEvent({ type: "Cancelled" })).toMatchObject({
      id: expect.stringMatching(/^[0-9a-f-]{36}$/),
      created: expect.any(Number),
    });
  });
});

const said = (content: string) => ({ type: "UserMessage", content }) as const;

describe("AgentEventTarget", () => {
  test("emit only enqueues, with the injected id and clock, and flush delivers", async () => {
    const target = new AgentEventTarget({ uuid: () => "made", clock: () => 42 });
    const listener = vi.fn();
    target.addListener(listener);
    target.emit(said("a"));
    target.emit(said("b"), "given");
    await Promise.resolve();
    expect(listener).not.toHaveBeenCalled();
    await target.flush();
    expect(listener.mock.calls.flat()).toEqual([
      { id: "made", created: 42, desc: said("a") },
      { id: "given", created: 42, desc: said("b") },
    ]);
  });

  test("listeners run one at a time, in order, and flush waits for an event in flight", async () => {
    const target = new AgentEventTarget();
    const slow = gate();
    const seen = [];
    target.addListener(async ({ desc }) => {
      await slow.pass();
      seen.push(`first ${desc.content}`);
    });
    target.addListener(({ desc }) => seen.push(`second ${desc.content}`));
    target.start();
    target.emit(said("a"));
    await slow.reached;
    const flushed = target.flush().then(() => [...seen]);
    target.emit(said("b"));
    slow.open();
    expect(await flushed).toEqual(["first a", "second a", "first b", "second b"]);
  });

  test("a throwing listener stops nothing, a removed one hears no more, and close ends delivery", async () => {
    const onError = vi.fn();
    const target = new AgentEventTarget({ onError });
    const seen = [];
    const once = target.addListener(() => {
      once.remove();
      throw new Error("Broken");
    });
    target.addListener(({ desc }) => seen.push(desc.content));
    target.emit(said("a"));
    target.emit(said("b"));
    await target.close();
    target.emit(said("c"));
    await target.flush();
    expect(seen).toEqual(["a", "b"]);
    expect(onError).toHaveBeenCalledOnce();
  });
});

test("ExternalEventQueue drains in order and gives only incoming events", async () => {
  const queue = new ExternalEventQueue();
  const incoming = [{ type: "Diagnostics", content: "lint" }, said("wait"), { type: "Cancelled" }] as const;
  await queue.send({ type: "ModelLoaded", name: "m" });
  for (const desc of incoming) await queue.send(desc);
  expect(queue.poll().map(({ desc }) => desc)).toEqual(incoming);
  expect(queue.poll()).toEqual([]);
});

test.each([
  [" ", {}],
  ['{"a":1}', { a: 1 }],
  ["null", null],
  ['{"a":', '{"a":'],
])("the arguments %j are read as %j", (text, value) => {
  expect(parsedArguments({ arguments: text })).toEqual(value);
});
