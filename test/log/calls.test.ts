import { expect, test } from "vitest";
import { pendingCallsIn, reduceCalls, suspendedCallsIn } from "../../src/kernel/log/calls.ts";

const call = (id) => ({ id, name: `tool-${id}`, arguments: "{}" });
const reply = (...ids) => ({ type: "AssistantMessage", toolCalls: ids.map((id) => call(id)) });
const pending = (id, fields) => ({ type: "ToolCallPending", toolCall: call(id), kind: "approval", ...fields });
const suspended = (toolCallId, fields) => ({ type: "ToolCallSuspended", toolCallId, deadline: 9, ...fields });
const result = (id) => ({ type: "PostToolCall", toolCall: call(id) });
const idsOf = (calls) => calls.map(({ toolCall, id = toolCall.id }) => id);

/** Each state is frozen, so a reducer that changed one would throw. */
function fold(descs, start = []) {
  return descs.reduce((calls, desc) => reduceCalls(Object.freeze(calls.map(Object.freeze)), desc), start);
}

test("a call is open from its reply until its result, and pending until its answer", () => {
  const waiting = fold([reply("a", "b"), result("a"), pending("b")]);
  expect(pendingCallsIn(waiting)).toEqual([{ ...call("b"), kind: "approval" }]);

  const answered = fold([{ type: "ToolCallAnswered", toolCallId: "b", approved: true }], waiting);
  expect(answered).toEqual([{ toolCall: call("b"), approved: true }]);
  expect(fold([result("b")], answered)).toEqual([]);
});

test("pending and suspended calls are listed in the order in which they began to wait", () => {
  const progress = { type: "ToolProgress", toolCallId: "d", data: 1 };
  const calls = fold([reply("a", "b", "c", "d"), suspended("d"), suspended("c"), pending("b"), pending("a"), progress]);
  expect(idsOf(pendingCallsIn(calls))).toEqual(["b", "a"]);
  expect(idsOf(suspendedCallsIn(calls))).toEqual(["d", "c"]);
});

test("a background call, and the calls inside it, outlast its result and later replies", () => {
  const started = [reply("a"), suspended("a", { background: true }), result("a")];
  const calls = fold([...started, pending("x", { via: "a" }), reply()]);
  expect(idsOf(calls)).toEqual(["a", "x"]);
  expect(fold([{ type: "ToolCallFinished", toolCall: call("a") }], calls)).toEqual([]);
});

test.each([
  [{ type: "ToolCallAnswered", toolCallId: "x" }, ["y"]],
  [{ type: "ToolCallReported", toolCallId: "a" }, []],
  [result("a"), []],
])("a sub-agent's calls close from the middle of a log, on $type", (desc, left) => {
  expect(idsOf(fold([pending("x", { via: "a" }), pending("y", { via: "a" }), desc]))).toEqual(left);
});

test("progress that is reported before a call is suspended stays with it", () => {
  const calls = fold([reply("a"), { type: "ToolProgress", toolCallId: "a", data: null }, suspended("a")]);
  expect(suspendedCallsIn(calls)).toEqual([{ ...call("a"), deadline: 9, progress: null }]);
});

test("an event that is not about calls gives the same list", () => {
  const calls = fold([reply("a")]);
  expect(reduceCalls(calls, { type: "AssistantMessageDelta", content: "Hi" })).toBe(calls);
});
