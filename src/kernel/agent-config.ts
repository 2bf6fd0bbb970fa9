// What the fold has to know of the agent, such as whether it has an `onTurnEnd` hook. This is logged, because a cancel
// or an alarm does not load the agent, and because a fold may depend on nothing but events.

import { AGENT_LIMITS } from "../common/limits.ts";
import type { Desc } from "./events/schema.ts";
import type { Runtime } from "./runtime.ts";

/** Appends the agent's configuration, if that differs from what was last logged. */
export function syncAgentConfig({ log, features, loadedAgent: agent }: Runtime): void {
  const { loaded } = log.state;
  if (!agent && (loaded.turnEndRetry || loaded.model !== undefined)) return;
  const { maxTurnEndAttempts, turnEndRetryMs } = agent?.limits ?? AGENT_LIMITS;
  // Nothing is known of an agent that has never run, so it may have the hook.
  const hasTurnEnd = agent?.hooks.has("turnEnd") ?? true;
  const retry = hasTurnEnd ? { maxAttempts: finite(maxTurnEndAttempts), delayMs: finite(turnEndRetryMs) } : null;
  const config = agent && Object.assign({}, ...features.config.map((configOf) => configOf(agent, log.state)));
  const desc: Desc<"AgentConfigured"> = { type: "AgentConfigured" };
  if (differ(retry, loaded.turnEndRetry)) desc.turnEndRetry = retry;
  if (config && differ(config, loaded.features)) desc.features = config;
  if (desc.features || desc.turnEndRetry !== undefined) log.append([desc]);
}

/** JSON has no Infinity. */
export function finite(value: number): number {
  return Math.min(value, Number.MAX_SAFE_INTEGER);
}

function differ(a: unknown, b: unknown): boolean {
  return JSON.stringify(a) !== JSON.stringify(b);
}
