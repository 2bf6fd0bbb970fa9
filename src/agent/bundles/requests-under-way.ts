// The requests that a token budget has allowed, and whose usage the conversation has not counted yet.

import type { PlannedRequest } from "../../kernel/definition/hooks.ts";
import { jobAtWork, pendingInside } from "../../kernel/log/state.ts";
import type { Runtime } from "../../kernel/runtime.ts";

/** What a request with no `maxOutputTokens` is expected to write at most. */
const DEFAULT_OUTPUT_TOKENS = 4_096;
/** A sub-agent that sleeps for a job of its own sends no news, and must not hold up the others for that long. */
const MAX_CHILD_HOLD_MS = 120_000;

/** This is kept in memory only. A restart ends the conversation's own requests, and a sub-agent's is counted later. */
export class RequestsUnderWay {
  /**
   * The most that each request can use, by its id. A sub-agent reports its usage whenever it asks for a request, so it
   * has one entry, by the id of its call.
   */
  readonly #held = new Map<string, { tokens: number; childUntil?: number }>();

  /** Whether the request may start now, because the others cannot use up `tokensLeft`. If so, it is noted. */
  admit({ log: { state }, liveRequests }: Runtime, request: PlannedRequest, tokensLeft: number): boolean {
    const { requestId, toolCallId, maxInputTokens, maxOutputTokens, thinkingTokens = 0 } = request;
    // The conversation's own reply never waits, and neither do the requests of the hooks that it waits for.
    if (!toolCallId && (request.kind === "reply" || state.turn?.requestTokens !== undefined)) return true;
    const key = toolCallId ?? requestId;
    let reserved = 0;
    for (const [id, { tokens, childUntil }] of this.#held) {
      const isUnderWay = childUntil
        ? Date.now() < childUntil && jobAtWork(state, id) && pendingInside(state, id).length === 0
        : liveRequests.has(id);
      if (isUnderWay && id !== key) reserved += tokens;
      else this.#held.delete(id);
    }
    if (reserved >= tokensLeft) return false;
    const tokens = maxInputTokens + (maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS) + thinkingTokens;
    this.#held.set(key, { tokens, childUntil: toolCallId ? Date.now() + MAX_CHILD_HOLD_MS : undefined });
    return true;
  }
}
