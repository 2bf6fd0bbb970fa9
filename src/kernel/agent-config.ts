// What the log itself has to know of the agent, because a cancel or an alarm does not load it.
import { AGENT_LIMITS, DAY_MS } from "../common/limits.ts";
import type { Definition } from "./definition/definition.ts";
import type { EventDesc } from "./events/schema.ts";
import type { PlacedEvent } from "./log/log.ts";
import type { State } from "./log/state.ts";

/** The events that bring the log up to date with what the agent is owed, and how long it keeps a conversation. */
export function agentConfigEvents({ loaded, lineage }: State, agent: Definition | undefined): PlacedEvent[] {
  if (!agent && (loaded.turnEndRetry || loaded.model !== undefined)) return [];
  const { maxTurnEndAttempts, turnEndRetryMs } = agent?.limits ?? AGENT_LIMITS;
  // Of an agent that has never run nothing is known, so it may have the hook.
  const hasTurnEnd = agent?.hooks.has("turnEnd") ?? true;
  const retry = hasTurnEnd ? { maxAttempts: finite(maxTurnEndAttempts), delayMs: finite(turnEndRetryMs) } : null;
  const descs: EventDesc[] = differ(retry, loaded.turnEndRetry) ? [{ type: "TurnEndWatched", retry }] : [];
  if (agent) {
    // A child is not listed, and goes with its parent.
    const { title, options } = lineage ? { title: undefined, options: undefined } : agent;
    const watched = {
      usage: agent.hooks.has("usage") || agent.hooks.has("after:request") || undefined,
      release: agent.releases.length > 0 ? (true as const) : undefined,
      title: title && true,
      idleMs: options?.retention && finite(options.retention.idleDays * DAY_MS),
    };
    if (differ(watched, loaded.watched)) descs.push({ type: "Watched", ...watched });
  }
  return descs.map((desc) => ({ turn: undefined, desc }));
}

/** JSON has no Infinity. */
function finite(value: number): number {
  return Math.min(value, Number.MAX_SAFE_INTEGER);
}

function differ(a: unknown, b: unknown): boolean {
  return JSON.stringify(a) !== JSON.stringify(b);
}
