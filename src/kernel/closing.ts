// The events that end open work when a conversation is paused, goes back, is copied or is erased.

import { withdrawalEvents } from "./ending.ts";
import type { NewEvent } from "./log/log.ts";
import type { Queued, State } from "./log/state.ts";
import type { Runtime } from "./runtime.ts";

export type ClosingReason = "pause" | "rewind" | "copy" | "erasure";

interface Closing {
  /** Ends the sentence "The call was cancelled: ". */
  why: string;
  /** Only the background calls that were started after this event are ended. Default: all of them. */
  afterSeq?: number;
  /** The queued messages to take away. Default: none. */
  withdraws?(message: Queued): boolean;
  /** Whether the agent may schedule a withdrawn message again under the same id. */
  isUndone?(message: Queued): boolean;
}

/** Ends background calls and withdraws queued messages, without telling the model. */
export function closeBackgroundWork(state: State, { why, afterSeq = 0, withdraws, isUndone }: Closing): NewEvent[] {
  const ending = { type: "ToolCallFinished", code: "cancelled", error: `The call was cancelled: ${why}.` } as const;
  const jobs = state.jobs.filter(({ background, seq }) => background && seq > afterSeq);
  return [
    ...jobs.map(({ toolCall, parent }) => ({ turn: undefined, desc: { ...ending, toolCall, parent } })),
    ...state.queue
      .filter((message) => withdraws?.(message))
      .flatMap((message) => withdrawalEvents(message, { reason: "cancelled" }, isUndone?.(message))),
  ];
}

/** Asks each feature for the events that end its own open work. */
export function closeFeatures(runtime: Runtime, reason: ClosingReason): NewEvent[] {
  return runtime.features.close.flatMap((close) => close(runtime, reason));
}
