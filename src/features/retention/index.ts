// Erases a conversation that has been idle for longer than the agent's `retention` allows.

import { DAY_MS, LATEST_AT } from "../../common/limits.ts";
import { finite, syncAgentConfig } from "../../kernel/agent-config.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { Due } from "../../kernel/due.ts";
import { erase } from "../../kernel/erasure.ts";
import type { Feature } from "../../kernel/feature.ts";
import type { State } from "../../kernel/log/state.ts";
import { isChild } from "../sub-agents/state.ts";

/** If the agent cannot be made when the time is up, the erasure is tried again after this long. */
const RETRY_MS = 60 * 60 * 1_000;

export const retention: Feature = {
  // A sub-agent's conversation is erased with its parent.
  config: ({ options: { retention } }, state) => ({
    idleMs: retention && !isChild(state) ? finite(retention.idleDays * DAY_MS) : undefined,
  }),

  due(list, conversation) {
    const at = expiresAt(conversation.log.state, list);
    const start = (): void => conversation.eraser.startWhenIdle("retention", () => expire(conversation));
    return at === undefined ? list : [...list, { at, start, isCleanup: true }];
  },
};

/** Only work that is still to come keeps a conversation. A call that waits for a person does not: nobody may ever answer. */
function expiresAt({ loaded, turn, activeAt, jobs, queue }: State, list: Due[]): number | undefined {
  const { idleMs } = loaded.features;
  if (idleMs === undefined || turn || list.some(({ leadsToTurn }) => leadsToTurn)) return undefined;
  // An approval that a job waits for counts as activity, and so does the time of a message that cannot start.
  const idleSince = Math.max(activeAt, ...jobs.map(({ pausedAt = 0 }) => pausedAt), ...queue.map(({ at = 0 }) => at));
  return Math.min(idleSince + idleMs, LATEST_AT);
}

/** A deploy may have changed `retention` since it was logged, so today's agent decides. */
async function expire(conversation: Conversation): Promise<void> {
  const { log } = conversation;
  const { state } = log;
  try {
    await conversation.loadAgent();
  } catch (error) {
    const idleMs = Date.now() - state.activeAt + RETRY_MS;
    log.append([{ type: "AgentConfigured", features: { ...state.loaded.features, idleMs } }]);
    throw error;
  }
  syncAgentConfig(conversation);
  if ((expiresAt(state, conversation.dueList) ?? Infinity) <= Date.now()) await erase(conversation, "retention");
}
