// Telling the outside at least once. Each attempt is logged before it is made, so even one that crashes counts.

import { describeCause } from "../common/error.ts";
import { Lifetime } from "../common/lifetime.ts";
import { AGENT_LIMITS } from "../common/limits.ts";
import type { UserMessage } from "../definition/context.ts";
import type { Definition } from "../definition/definition.ts";
import type { EventDesc } from "../events/schema.ts";
import { payloadOf } from "../events/values.ts";
import { readEvent, turnKey, visibleEventsBefore } from "../log/journal.ts";
import type { Log, Placed } from "../log/log.ts";
import { resultOf } from "../log/pages.ts";
import type { Delivery, State } from "../log/state.ts";
import { failure, Interrupt, unlessStopped } from "./ending.ts";
import { type Home, Phase } from "./phase.ts";

const MAX_RETRY_MS = 24 * 60 * 60 * 1_000;

const RETRY = { maxAttempts: 30, delayMs: 2_000 };

/** How one kind of thing is delivered. `subject` is the id of what it is about. */
interface Courier {
  /** Deliveries of this kind wait for one another. */
  inOrder?: boolean;
  /** Makes one attempt, and gives the phase whose writes are stored with its success, if it ran user code. */
  attempt(home: Home, delivery: Delivery & { subject: string }, life: Lifetime): Promise<Phase | undefined>;
}

const COURIERS: Record<Delivery["kind"], Courier> = {
  turnEnd: {
    inOrder: true,
    async attempt(home, { subject: id, user, seq }, life) {
      await home.loadAgent();
      const message = messageOfTurn(home.log, id, seq);
      const phase = new Phase(home, { id, user, step: 0, message, life, deadline: "turnEndTimeoutMs" });
      await phase.hook("turnEnd", { result: await resultOf(home.log, id) }).catch(unlessStopped(life));
      return phase;
    },
  },
  file: { inOrder: true, attempt: ({ files }, { subject }) => files.delete(subject).then(() => undefined) },
};

export function laneOf({ kind, id }: Delivery): string {
  return COURIERS[kind].inOrder ? kind : id;
}

/** Makes the next attempt of a delivery that is due. If it fails, the due list has the time of the one after. */
export async function deliver(home: Home, delivery: Delivery): Promise<void> {
  const { log } = home;
  const { kind, id, attempts } = delivery;
  const subject = id.slice(id.indexOf(":") + 1);
  // A turn's end has events, log lines and limits of its own. The agent may not be loaded, so those come from the log.
  const isTurnEnd = kind === "turnEnd";
  const { maxAttempts = 1, delayMs = 0 } = (isTurnEnd ? log.state.loaded.turnEndRetry : RETRY) ?? {};
  const [name, about] = isTurnEnd ? ["turn_end", { turn: subject }] : ["delivery", { kind, id: subject }];
  const settled = (fields: { delivered: boolean; cause?: string }): EventDesc =>
    isTurnEnd ? { type: "TurnEndSettled", turnId: subject, ...fields } : { type: "DeliverySettled", id, ...fields };
  const giveUp = (cause: string): void => {
    log.append([settled({ delivered: false, cause })]);
    home.report(`${name}_abandoned`, { ...about, cause });
  };

  const attempt = attempts + 1;
  if (attempt > maxAttempts) return giveUp("No attempt is left.");
  const fields = { attempt, retryAt: Date.now() + Math.min(delayMs * 2 ** attempts, MAX_RETRY_MS) };
  const desc: EventDesc = isTurnEnd
    ? { type: "TurnEndAttempted", turnId: subject, ...fields }
    : { type: "DeliveryAttempted", id, ...fields };
  // From here on, a file's key no longer leads to the file.
  log.append([{ desc, key: kind === "file" ? id : undefined }]);
  await log.commit();
  const life = new Lifetime(log.life);
  try {
    const phase = await COURIERS[kind].attempt(home, { ...delivery, subject }, life);
    if (phase) phase.finish([settled({ delivered: true })], undefined);
    else log.append([settled({ delivered: true })]);
    life.end();
  } catch (error) {
    life.end(new Interrupt(failure(error)));
    log.life.check();
    const cause = describeCause(error);
    if (attempt >= maxAttempts) giveUp(cause);
    else home.report(`${name}_failed`, { ...about, attempt, cause });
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
function messageOfTurn(log: Log, turn: string, seq: number): UserMessage | undefined {
  const first = readEvent(log, log.find(turnKey(turn)) ?? seq)?.desc;
  if (first?.type === "MessageQueued") return { id: turn, ...payloadOf(first) };
  for (const { id, desc } of visibleEventsBefore(log, seq)) {
    if (desc.type === "UserMessage" && !desc.steered) return { id: desc.messageId ?? id, ...payloadOf(desc) };
  }
  return undefined;
}
