// What a caller is told of a turn: that it was accepted, and how it ended.

import { TurnlogError } from "../../common/error.ts";
import type { Json } from "../../common/json.ts";
import { isStopping } from "../events/event.ts";
import type { Desc } from "../events/schema.ts";
import { addSources, type ErrorInfo, type FinishReason, type Source, type Usage } from "../events/values.ts";
import { type OpenCalls, type PendingCall, pendingCallsIn, reduceCalls } from "./calls.ts";
import { Follower } from "./follower.ts";
import type { Log } from "./log.ts";
import { type Removal, removalReader } from "./messages.ts";
import { findQueued, type State } from "./state.ts";

/** What accepting a command gives. */
export interface Receipt {
  /** The turn that it started, joined or repeats. */
  turn: string;
  /** After an answer that was not the last, or came during a pause: the calls that still wait. `turn` is then the turn that asked. */
  pendingCalls?: PendingCall[];
  /** After a report, or an answer that was passed to a sub-agent. `turn` is then the latest. */
  startedNoTurn?: true;
}

/** How a turn ended. */
export interface TurnResult<Output = Json> {
  turn: string;
  reason: Desc<"PostConversation">["reason"] | "failed";
  /** The text of the turn's last reply. */
  content: string;
  /** Why that reply ended. With `length`, it was cut off. */
  finishReason?: FinishReason;
  /** What the turn's replies draw on. */
  sources?: Source[];
  /** All that the turn's replies were made without, apart from ordinary pruning. */
  removed?: Removal[];
  /** The validated reply, when the agent has `output` and the turn completed. */
  output?: Output;
  usage: Usage;
  /** What a `waiting` turn waits for. */
  pendingCalls: PendingCall[];
  /** What was passed to `stop` or `stopSync`, or how to go on after `maxStep`. */
  detail?: string;
  error?: ErrorInfo;
}

export function assertHasResult(state: State, turn: string): void {
  if (findQueued(state, turn)?.cron !== undefined)
    throw new TurnlogError("invalid_request", "turn: a recurring message has no result. Each run has its own.");
}

/** Waits for a turn's stopping event, and tells the turn from its events. It is the same live and days later. */
export async function resultOf(log: Log, turn: string): Promise<TurnResult> {
  assertHasResult(log.state, turn);
  const follower = new Follower(log, { turn });
  let calls: OpenCalls = [];
  const last: Pick<TurnResult, "content" | "finishReason" | "removed" | "sources"> = { content: "" };
  const newRemovals = removalReader();
  while (!follower.ended) {
    await follower.ready();
    for (const { event } of follower.take()) {
      const { desc } = event;
      if (desc.type === "AssistantMessage")
        Object.assign(last, { content: desc.content, finishReason: desc.finishReason });
      if (desc.type === "AssistantMessage" && desc.sources) last.sources = addSources(last.sources, desc.sources);
      const removals = newRemovals(desc);
      if (removals.length > 0) last.removed = [...(last.removed ?? []), ...removals];
      calls = reduceCalls(calls, desc);
      if (!isStopping(event)) continue;
      const common = {
        turn: event.turn ?? turn,
        ...last,
        pendingCalls: pendingCallsIn(calls),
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
