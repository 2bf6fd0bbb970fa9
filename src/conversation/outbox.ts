// Telling the outside at least once. Each attempt is logged before it is made, so even one that crashes counts.

import { describeCause } from "../common/error.ts";
import { Lifetime } from "../common/lifetime.ts";
import { AGENT_LIMITS } from "../common/limits.ts";
import type { UserMessage } from "../definition/context.ts";
import type { Definition } from "../definition/definition.ts";
import { payloadOf } from "../events/values.ts";
import { readEvent, turnKey, visibleEventsBefore } from "../log/journal.ts";
import type { Log, Placed } from "../log/log.ts";
import { resultOf } from "../log/pages.ts";
import type { Delivery, State } from "../log/state.ts";
import { failure, Interrupt, unlessStopped } from "./ending.ts";
import { type Home, Phase } from "./phase.ts";

const MAX_RETRY_MS = 24 * 60 * 60 * 1_000;

/** Makes one attempt of a kind of delivery, and gives the phase whose writes are stored with its success. */
type Courier = (home: Home, delivery: Delivery, life: Lifetime) => Promise<Phase>;

const COURIERS: Record<Delivery["kind"], Courier> = {
  async turnEnd(home, delivery, life) {
    const { id, user } = delivery;
    await home.loadAgent();
    const message = messageOfTurn(home.log, delivery);
    const phase = new Phase(home, { id, user, step: 0, message, life, deadline: "turnEndTimeoutMs" });
    await phase.hook("turnEnd", { result: await resultOf(home.log, id) }).catch(unlessStopped(life));
    return phase;
  },
};

/** Makes the next attempt of a delivery that is due. If it fails, the due list has the time of the one after. */
export async function deliver(home: Home, delivery: Delivery): Promise<void> {
  const { log } = home;
  // The agent may not be loaded yet, so its limits come from the log.
  const { maxAttempts = 1, delayMs = 0 } = log.state.loaded.turnEndRetry ?? {};
  const { id: turnId, attempts } = delivery;
  const attempt = attempts + 1;
  const giveUp = (cause: string): void => {
    log.append([{ type: "TurnEndSettled", turnId, delivered: false, cause }]);
    home.report("turn_end_abandoned", { turn: turnId, cause });
  };
  if (attempt > maxAttempts) return giveUp("No attempt is left.");
  const retryAt = Date.now() + Math.min(delayMs * 2 ** attempts, MAX_RETRY_MS);
  log.append([{ type: "TurnEndAttempted", turnId, attempt, retryAt }]);
  await log.commit();
  const life = new Lifetime(log.life);
  try {
    const phase = await COURIERS[delivery.kind](home, delivery, life);
    phase.finish([{ type: "TurnEndSettled", turnId, delivered: true }], undefined);
    life.end();
  } catch (error) {
    life.end(new Interrupt(failure(error)));
    log.life.check();
    const cause = describeCause(error);
    if (attempt >= maxAttempts) giveUp(cause);
    else home.report("turn_end_failed", { turn: turnId, attempt, cause });
  }
}

/** A cancel does not load the agent, so the log itself has to say whether a turn's end is owed to `onTurnEnd`. */
export function turnEndWatch({ loaded }: State, agent: Definition | undefined): Placed[] {
  if (!agent && (loaded.turnEndRetry || loaded.model !== undefined)) return [];
  const { maxTurnEndAttempts, turnEndRetryMs } = agent?.limits ?? AGENT_LIMITS;
  // JSON has no Infinity.
  const maxAttempts = Math.min(maxTurnEndAttempts, Number.MAX_SAFE_INTEGER);
  const delayMs = Math.min(turnEndRetryMs, Number.MAX_SAFE_INTEGER);
  // Of an agent that has never run nothing is known, so it may have the hook.
  const retry = (agent?.hooks.has("turnEnd") ?? true) ? { maxAttempts, delayMs } : null;
  const isLogged = JSON.stringify(retry) === JSON.stringify(loaded.turnEndRetry);
  return isLogged ? [] : [{ turn: undefined, desc: { type: "TurnEndWatched", retry } }];
}

/** The message that the turn answered. The conversation may have moved on since, so it comes from the log. */
function messageOfTurn(log: Log, { id: turn, seq }: Delivery): UserMessage | undefined {
  const first = readEvent(log, log.find(turnKey(turn)) ?? seq)?.desc;
  if (first?.type === "MessageQueued") return { id: turn, ...payloadOf(first) };
  for (const { id, desc } of visibleEventsBefore(log, seq)) {
    if (desc.type === "UserMessage" && !desc.steered) return { id: desc.messageId ?? id, ...payloadOf(desc) };
  }
  return undefined;
}
