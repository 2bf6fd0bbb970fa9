// The part of the fold that holds nested calls, which a tool's handler makes. Only the open ones are here. The results
// stay in the log, and a handler that runs again reads them there.

import { cutWithMark } from "../../common/text.ts";
import type { StoredEvent } from "../events/schema.ts";
import type { ToolCall } from "../events/values.ts";
import { type CallState, findCall, findJob, pendingInside, pendingOf, type State } from "./state.ts";

/** How many calls with side effects are listed for the model, and how much of each one's arguments. */
const MAX_LISTED_CALLS = 100;
const MAX_LISTED_CHARS = 200;

/** This reducer reads the jobs as they were before `event`. */
export function applyToNested(state: State, { desc, seq }: StoredEvent): void {
  switch (desc.type) {
    case "ToolCallRequested": {
      const { type: _type, ...call } = desc;
      const outer = findCall(state, desc.parent);
      if (!outer) return;
      outer.nesting ??= { firstSeq: seq, count: 0, stores: { ...state.stores }, effects: [], unlistedEffects: 0 };
      outer.nesting.count++;
      state.nested ??= [];
      state.nested.push(call);
      return;
    }
    case "HandlerReleased":
    case "HandlerResumed": {
      const call = findCall(state, desc.toolCallId);
      if (call) call.released = desc.type === "HandlerReleased" ? { needsRoom: desc.needsRoom } : undefined;
      return;
    }
    default:
  }
  if (!state.nested) return;
  switch (desc.type) {
    case "PreToolCall":
      if (!desc.skipped) listEffect(state, desc.toolCall);
      return;
    case "ToolCallPending":
      // Whoever answers a dynamic call does its work first.
      if (desc.kind === "dynamic") listEffect(state, desc.toolCall);
      return;
    case "ToolCallAnswered":
      wake(state, findCall(state, desc.toolCallId));
      return;
    case "ToolCallReported":
      if (findJob(state, desc.toolCallId)) wakeForJob(state, desc.toolCallId);
      return;
    case "PostToolCall": {
      const { id } = desc.toolCall;
      const call = findCall(state, id);
      if (findJob(state, id)) wakeForJob(state, undefined);
      if (call?.parent === undefined) return;
      for (const { nesting } of call.readOnly ? [] : outerCallsOf(state, call)) {
        const effect = nesting?.effects.find((listed) => listed.id === id);
        if (effect && (desc.code === undefined || desc.code === "failed")) effect.outcome = desc.code ?? "done";
      }
      // A group of calls that is being run keeps this object, and reads from it that the call has ended.
      call.resultSeq = seq;
      state.nested = state.nested.length > 1 ? state.nested.filter((other) => other !== call) : undefined;
      return;
    }
    default:
  }
}

function listEffect(state: State, { id, name, arguments: text }: ToolCall): void {
  const call = findCall(state, id);
  if (!call || call.readOnly) return;
  for (const { nesting } of outerCallsOf(state, call)) {
    if (!nesting || nesting.effects.some((listed) => listed.id === id)) continue;
    if (nesting.effects.length === MAX_LISTED_CALLS) nesting.unlistedEffects++;
    else nesting.effects.push({ id, text: `${name} ${cutWithMark(text, MAX_LISTED_CHARS)}` });
  }
}

/** Marks the released handlers around `call` as having something to do. */
function wake(state: State, call: CallState | undefined): void {
  for (const { released } of call ? outerCallsOf(state, call) : []) if (released) released.isWoken = true;
}

/** A job has ended, which also makes room for another. */
function wakeForJob(state: State, toolCallId: string | undefined): void {
  for (const call of [...state.calls, ...(state.nested ?? [])]) {
    if (call.released?.needsRoom) call.released.isWoken = true;
    if (call.released?.needsRoom || call.toolCall.id === toolCallId) wake(state, call);
  }
}

/** The calls that `call` is inside of, from the nearest outwards. */
export function outerCallsOf(state: State, { parent }: CallState): CallState[] {
  const outer = parent === undefined ? undefined : findCall(state, parent);
  return outer ? [outer, ...outerCallsOf(state, outer)] : [];
}

/** The open calls that the handler of the call `parentId` has made. */
export function callsInside({ nested = [] }: State, parentId: string): CallState[] {
  return nested.filter(({ parent }) => parent === parentId);
}

/** Whether the call's handler has left memory, and has a reason to run again. */
export function isWoken({ released, resultSeq }: CallState): boolean {
  return released?.isWoken === true && resultSeq === undefined;
}

/**
 * Whether the turn that waited has something to do. The calls of a reply go on when all have their answers, and a nested
 * call goes on as soon as it has its own.
 */
export function canContinue(state: State): boolean {
  return pendingOf(state).length === 0 || (state.calls.some(isWoken) && pendingInside(state, undefined).length === 0);
}
