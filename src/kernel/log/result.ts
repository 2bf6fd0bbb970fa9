// What a command returns: a receipt when it is accepted, and the result when its turn has ended.

import { TurnlogError } from "../../common/error.ts";
import type { Json } from "../../common/json.ts";
import { isStopping } from "../events/event.ts";
import type { Desc, StoredEvent } from "../events/schema.ts";
import {
  type Attachment,
  addSources,
  type ErrorInfo,
  type FinishReason,
  type Source,
  type Usage,
} from "../events/values.ts";
import { type OpenCalls, type PendingCall, pendingCallsIn, reduceCalls } from "./calls.ts";
import { Follower } from "./follower.ts";
import type { Log } from "./log.ts";
import { type Removal, removalReader } from "./messages.ts";
import { eventsAfter, eventsBefore } from "./read.ts";
import { findQueued, type State } from "./state.ts";

/** Confirms that a command is stored. Pass `turn` to `result` to wait for the turn's end. */
export interface Receipt {
  /** The id of the turn that the command started, joined or repeated. */
  turn: string;
  /**
   * The calls that still wait, after an answer that was not the last or that came during a pause. No turn has started
   * then, and `turn` is the turn that made the calls.
   */
  pendingCalls?: PendingCall[];
  /** Set after a report on a job, or an answer that was passed to a sub-agent. `turn` is then the latest turn. */
  startedNoTurn?: true;
}

/**
 * How a turn ended. A failed turn is a result too, with `reason: "failed"` and an `error`.
 *
 * @example
 * const { reason, content, pendingCalls } = await agent.userMessage("Refund order 7");
 * console.log(reason === "waiting" ? pendingCalls : content);
 */
export interface TurnResult<Output = Json> {
  turn: string;
  reason: Desc<"PostConversation">["reason"] | "failed";
  /** The text of the turn's last reply. */
  content: string;
  /** Why the last reply ended. `length` means that it was cut off. */
  finishReason?: FinishReason;
  /** The sources that the turn's replies cite or are based on. */
  sources?: Source[];
  /** Everything that was left out of the turn's requests, apart from ordinary pruning. */
  removed?: Removal[];
  /** The MCP servers whose tools the turn lacked. `message` is a sentence to show. */
  unavailable?: { server: string; message: string }[];
  /** The files that the turn's tools attached to their results. */
  attachments?: Attachment[];
  /** The validated reply, when the agent has `output` and the turn completed. */
  output?: Output;
  usage: Usage;
  /** The calls that a `waiting` turn needs answers to. */
  pendingCalls: PendingCall[];
  /** What was passed to `stop` or `stopSync`, or how to go on after `maxStep`. */
  detail?: string;
  error?: ErrorInfo;
}

export function assertHasResult(state: State, turn: string): void {
  if (findQueued(state, turn)?.cron !== undefined)
    throw new TurnlogError("invalid_request", "turn: a recurring message has no result. Each run has its own.");
}

/**
 * Waits for a turn's stopping event, and builds the result from the turn's events, so it is the same live and later.
 */
export async function resultOf(log: Log, turn: string, userId?: string): Promise<TurnResult> {
  assertHasResult(log.state, turn);
  const follower = new Follower(log, { turn });
  let calls: OpenCalls = [];
  let hasResumed = false;
  const last: Omit<TurnResult, "turn" | "reason" | "usage" | "pendingCalls"> = { content: "" };
  const newRemovals = removalReader();
  while (!follower.ended) {
    await follower.ready();
    for (const { event } of follower.take()) {
      const { desc } = event;
      if (desc.type === "AssistantMessage")
        Object.assign(last, { content: desc.content, finishReason: desc.finishReason });
      if (desc.type === "AssistantMessage" && desc.sources) last.sources = addSources(last.sources, desc.sources);
      if (desc.type === "PostToolCall" && desc.attachments && desc.parent === undefined)
        last.attachments = [...(last.attachments ?? []), ...desc.attachments];
      if (desc.type === "ToolsUnavailable")
        last.unavailable = [...(last.unavailable ?? []), { server: desc.server, message: desc.message }];
      const removals = newRemovals(desc);
      if (removals.length > 0) last.removed = [...(last.removed ?? []), ...removals];
      calls = reduceCalls(calls, desc);
      if (desc.type === "HandlerResumed" || desc.type === "AssistantMessage")
        hasResumed = desc.type === "HandlerResumed";
      if (!isStopping(event)) continue;
      // Nested calls may still wait that began to wait in an earlier turn.
      if (hasResumed && "reason" in desc && desc.reason === "waiting") calls = openCallsAt(log, event.seq ?? 0);
      const common = {
        turn: event.turn ?? turn,
        ...last,
        pendingCalls: pendingCallsIn(calls, userId),
        usage: event.desc.usage,
      };
      if (event.desc.type === "Failed") return { ...common, reason: "failed", error: event.desc.error };
      const { type: _type, ...ending } = event.desc;
      return { ...common, ...ending };
    }
  }
  throw (
    follower.failure ??
    new TurnlogError("not_found", "turn: that id belongs to a notice or an appended message, which has no turn.")
  );
}

/** The open calls of the latest reply before `seq`, leaving out those that wait inside a background call. */
function openCallsAt(log: Log, seq: number): OpenCalls {
  let reply: StoredEvent | undefined;
  for (reply of eventsBefore(log, seq)) if (reply.desc.type === "AssistantMessage") break;
  let calls: OpenCalls = [];
  for (const { desc, turn } of eventsAfter(log, (reply?.seq ?? seq) - 1, seq))
    if (desc.type !== "ToolCallPending" || turn !== undefined) calls = reduceCalls(calls, desc);
  return calls;
}
