import type { Frame } from "../log/follower.ts";

/** Turns one follower's events into the text of an SSE stream. */
export interface Encoder {
  /** Response headers beyond those of every stream. */
  headers?: Record<string, string>;
  /** Gives whole frames, or "" for an event that this format does not show. Events still have their private fields. */
  frame(frame: Frame): string;
}
