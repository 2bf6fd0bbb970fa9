// Which tool calls are open, and what each one waits for. Browsers load this file, so it imports types only.

import type { Json } from "../../common/json.ts";
import type { Desc, EventDesc } from "../events/schema.ts";
import type { ToolCall } from "../events/values.ts";

/** A call that waits for an answer. `arguments` is the JSON that it would run with. */
export interface PendingCall extends ToolCall {
  /** `approval` needs a decision, `dynamic` and `question` need a result or an error, and `signIn` a visit to `url`. */
  kind: Desc<"ToolCallPending">["kind"];
  /** The id of the call that this one is inside of, if a tool's handler or a sub-agent made it. */
  parent?: string;
  /** What a question or a sign-in says to the user. */
  message?: string;
  /** The JSON Schema that the answer to a question has to pass. */
  schema?: Record<string, unknown>;
  /** Where to sign in. Only the user whose turn made the call gets this, in the state and in a turn's result. */
  url?: string;
  /** When the call is denied or fails if nobody has answered, in epoch milliseconds. */
  deadline?: number;
  /** If a sub-agent made the call: the id of the sub-agent's conversation. */
  child?: string;
  /** If a sub-agent made the call: the id of the call in this conversation that started the sub-agent. */
  via?: string;
}

/** A call whose handler has started. */
export interface RunningCall extends ToolCall {
  /** The id of the call that this one is inside of, if a tool's handler made it. */
  parent?: string;
}

/** A call whose work continues elsewhere: a job or a sub-agent. */
export interface SuspendedCall extends ToolCall {
  /** The id of the call that this one is inside of, if a tool's handler made it. */
  parent?: string;
  /** When the call times out, in epoch milliseconds. */
  deadline: number;
  /** Set if the turn continues without waiting for the outcome. */
  background?: boolean;
  /** The id of the sub-agent's conversation. */
  child?: string;
  /** The latest progress report. */
  progress?: Json;
}

/** The fields of a suspension that clients see. */
export type Suspension = Pick<SuspendedCall, "deadline" | "background" | "child">;

/** A call that has no final outcome yet. An entry is plain JSON, and is replaced instead of changed. */
export interface OpenCall {
  /** The call as the model wrote it. `pending` has the arguments as hooks have left them. */
  readonly toolCall: ToolCall;
  /** The id of the call that this one is inside of. */
  readonly parent?: string;
  /** Set while the call waits for an answer. */
  readonly pending?: Desc<"ToolCallPending">;
  /** The decision, if the latest answer was to an approval. */
  readonly approved?: boolean;
  /** Set once the call's work continues elsewhere. */
  readonly suspended?: Suspension;
  /** The latest progress report. */
  readonly progress?: Json;
}

/** Pending calls are in the order in which they began to wait, and so are suspended calls. */
export type OpenCalls = readonly OpenCall[];

/**
 * Returns the open calls after an event, or the same list if the event is not about calls. It needs only public events,
 * and it can start in the middle of a log: an event about an unknown call adds an entry for that call.
 */
export function reduceCalls(calls: OpenCalls, desc: EventDesc): OpenCalls {
  switch (desc.type) {
    case "AssistantMessage":
      return [...calls, ...desc.toolCalls.map((toolCall) => ({ toolCall }))];
    case "PreToolCall":
      return desc.parent === undefined
        ? calls
        : update(calls, desc.toolCall.id, { toolCall: desc.toolCall, parent: desc.parent });
    case "ToolCallPending":
      return update(calls, desc.toolCall.id, { parent: desc.parent ?? desc.via, pending: desc }, desc.toolCall);
    case "ToolCallAnswered":
      // The result of a sub-agent's call is in the sub-agent's log, so the answer is the call's last event in this one.
      if (findOpenCall(calls, desc.toolCallId)?.pending?.via !== undefined) return close(calls, desc.toolCallId);
      return update(calls, desc.toolCallId, { pending: undefined, approved: desc.approved });
    case "ToolCallSuspended":
      return update(calls, desc.toolCallId, { suspended: suspensionOf(desc) });
    case "ToolProgress":
      return update(calls, desc.toolCallId, { progress: desc.data });
    case "ToolCallReported":
      // The work has ended, so nothing inside it waits any longer. The call itself stays open until its result.
      return calls.filter(({ pending }) => pending?.via !== desc.toolCallId);
    case "PostToolCall":
      // A background call's result only tells the model that the work has started. `ToolCallFinished` closes the call.
      return findOpenCall(calls, desc.toolCall.id)?.suspended?.background ? calls : close(calls, desc.toolCall.id);
    case "ToolCallFinished":
      return close(calls, desc.toolCall.id);
    default:
      return calls;
  }
}

/** Changes a call's entry, or adds one with `toolCall`. A call that begins to wait moves to the end of the list. */
function update(
  calls: OpenCalls,
  id: string,
  change: Partial<OpenCall>,
  toolCall: ToolCall = { id, name: "", arguments: "" },
): OpenCalls {
  const old = findOpenCall(calls, id);
  const call = { toolCall, ...old, ...change };
  if (!old || change.pending || change.suspended) return [...calls.filter((each) => each !== old), call];
  return calls.map((each) => (each === old ? call : each));
}

/** Removes a call, and the calls that wait in its sub-agent. A nested call has a result of its own. */
function close(calls: OpenCalls, id: string): OpenCalls {
  return calls.filter(({ toolCall, pending }) => toolCall.id !== id && pending?.via !== id);
}

export function findOpenCall(calls: OpenCalls, id: string): OpenCall | undefined {
  return calls.find(({ toolCall }) => toolCall.id === id);
}

export function pendingCallsIn(calls: OpenCalls, userId?: string): PendingCall[] {
  return calls.flatMap(({ pending }) => (pending ? pendingCallOf(pending, userId) : []));
}

export function suspendedCallsIn(calls: OpenCalls): SuspendedCall[] {
  return calls.flatMap(({ toolCall, parent, suspended, progress }) =>
    suspended ? { ...toolCall, parent, ...suspended, progress } : [],
  );
}

/** The call as the user `userId` may see it. */
export function pendingCallOf(desc: Desc<"ToolCallPending">, userId?: string): PendingCall {
  const { toolCall, kind, deadline, child, via, parent = via, message, schema, signIn } = desc;
  const link = signIn && signIn.userId === userId && { url: signIn.url };
  return { ...toolCall, kind, deadline, child, via, parent, message, schema, ...link };
}

/** Whether the event is about a call inside another call, and so is no part of the model's history. */
export function isNested(desc: EventDesc): boolean {
  return desc.type !== "ChildStarted" && "parent" in desc && desc.parent !== undefined;
}

export function suspensionOf({ deadline, background, child }: Suspension): Suspension {
  return { deadline, background, child };
}
