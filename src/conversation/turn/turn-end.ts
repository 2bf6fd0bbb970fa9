// Delivering `onTurnEnd` at least once. Each attempt is logged before it is made, so even one that crashes counts.
import { inTime } from "../../common/async.ts";
import { describeCause, report } from "../../common/error.ts";
import type { UserMessage } from "../../definition/context.ts";
import { payloadOf } from "../../events/values.ts";
import { readEvent, turnKey, visibleEventsBefore } from "../../log/history.ts";
import type { Log } from "../../log/log.ts";
import { resultOf } from "../../log/pages.ts";
import type { OwedTurnEnd } from "../../log/state.ts";
import type { Runner } from "../runner.ts";
import { Phase } from "./phase.ts";
import { Scope } from "./scope.ts";

const MAX_RETRY_MS = 24 * 60 * 60 * 1_000;

export async function deliverTurnEnd(runner: Runner, owed: OwedTurnEnd): Promise<void> {
  const { log, host } = runner;
  // The agent may not be loaded yet, so its limits come from the log.
  const { maxAttempts = 1, delayMs = 0 } = log.state.loaded.turnEndRetry ?? {};
  const { turnId } = owed;
  const attempt = owed.attempts + 1;
  const giveUp = (cause: string): void => {
    log.stage({ type: "TurnEndSettled", turnId, delivered: false, cause });
    report("turn_end_abandoned", { owner: host.owner, conversationId: host.conversationId, turn: turnId, cause });
  };
  if (attempt > maxAttempts) return giveUp("No attempt is left.");

  const retryAt = Date.now() + Math.min(delayMs * 2 ** owed.attempts, MAX_RETRY_MS);
  log.stage({ type: "TurnEndAttempted", turnId, attempt, retryAt });
  await log.commit();

  const scope = new Scope(runner, turnId, owed.user, messageOfTurn(log, owed));
  const phase = new Phase(scope);
  try {
    const { hooks, limits } = await runner.loadAgent();
    const result = await resultOf(log, turnId);
    await inTime(hooks.run("turnEnd", phase, { result }), limits.turnEndTimeoutMs, "onTurnEnd");
    scope.close();
  } catch (error) {
    scope.close(new Error("onTurnEnd failed."));
    // `stopSync` is a way to leave the hook, not a failure.
    if (!scope.halt) {
      log.closed.throwIfAborted();
      if (attempt >= maxAttempts) giveUp(describeCause(error));
      else
        report("turn_end_failed", {
          owner: host.owner,
          conversationId: host.conversationId,
          turn: turnId,
          attempt,
          cause: describeCause(error),
        });
      return;
    }
  }
  log.stage({ type: "TurnEndSettled", turnId, delivered: true });
  phase.end();
}

/** The message that the turn answered. The conversation may have moved on since, so it comes from the log. */
function messageOfTurn(log: Log, { turnId, seq }: OwedTurnEnd): UserMessage | undefined {
  const first = readEvent(log.journal, log.find(turnKey(turnId)) ?? seq)?.desc;
  if (first?.type === "MessageQueued") return { id: turnId, ...payloadOf(first) };
  for (const { id, desc } of visibleEventsBefore(log.journal, seq)) {
    if (desc.type === "UserMessage" && !desc.steered) return { id: desc.messageId ?? id, ...payloadOf(desc) };
  }
  return undefined;
}
