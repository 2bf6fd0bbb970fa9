// The requests that a token budget has allowed, and whose usage the conversation has not counted yet.

import type { PlannedRequest } from "../../kernel/definition/hooks.ts";
import { jobAtWork, pendingInside } from "../../kernel/log/state.ts";
import type { Runtime } from "../../kernel/runtime.ts";

/** What a request with no `maxOutputTokens` is expected to write at most. */
const DEFAULT_OUTPUT_TOKENS = 4_096;
/** A sub-agent that sleeps for a job of its own reports nothing meanwhile, so the others wait for it at most this long. */
const MAX_CHILD_HOLD_MS = 120_000;

/**
 * The tokens that are reserved for requests under way. The reservations are kept in memory only, because a restart ends
 * the conversation's own requests, and a sub-agent's usage is counted when the sub-agent reports it.
 */
export class RequestsUnderWay {
  /**
   * The most that each request can use, by its id. A sub-agent reports its usage whenever it asks for a request, so it
   * has one entry, by the id of its call.
   */
  readonly #held = new Map<string, { tokens: number; childUntil?: number }>();

  /** Whether the request may start now, given that the others may use up `tokensLeft`. If so, its tokens are reserved. */
  admit(runtime: Runtime, request: PlannedRequest, tokensLeft: number): boolean {
    const { requestId, kind, toolCallId, maxInputTokens, maxOutputTokens, thinkingTokens = 0 } = request;
    // The conversation's own reply never waits, and neither do the requests of the hooks that it waits for.
    if (!toolCallId && (kind === "reply" || runtime.log.state.turn?.requestTokens !== undefined)) return true;
    this.#forgetEnded(runtime);
    const key = toolCallId ?? requestId;
    // A sub-agent that asks for a reply has ended its earlier requests. Its other requests may run beside a reply.
    if (!toolCallId || kind === "reply") this.#held.delete(key);
    const others = [...this.#held.values()];
    // A hook or a tool has a time limit, so it must not wait for a sub-agent, which can hold its tokens for minutes.
    const canWait = toolCallId ? kind === "reply" : others.some(({ childUntil }) => !childUntil);
    if (canWait && others.reduce((sum, { tokens }) => sum + tokens, 0) >= tokensLeft) return false;
    const most = maxInputTokens + (maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS) + thinkingTokens;
    const tokens = Math.max(most, this.#held.get(key)?.tokens ?? 0);
    this.#held.set(key, { tokens, childUntil: toolCallId ? Date.now() + MAX_CHILD_HOLD_MS : undefined });
    return true;
  }

  #forgetEnded({ log: { state }, liveRequests }: Runtime): void {
    for (const [id, { childUntil }] of this.#held) {
      const isUnderWay = childUntil
        ? Date.now() < childUntil && jobAtWork(state, id) && pendingInside(state, id).length === 0
        : liveRequests.has(id);
      if (!isUnderWay) this.#held.delete(id);
    }
  }
}
