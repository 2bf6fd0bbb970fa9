// Telling the outside at least once. Each attempt is logged before it is made, so even one that crashes counts.

import { describeCause } from "../common/error.ts";
import { Lifetime } from "../common/lifetime.ts";
import { DAY_MS } from "../common/limits.ts";
import type { EventDesc } from "../events/schema.ts";
import type { Delivery } from "../log/state.ts";
import { courierOf } from "./couriers.ts";
import { failure, Interrupt } from "./ending.ts";
import type { Home } from "./phase.ts";

const MAX_RETRY_MS = DAY_MS;
const RETRY = { maxAttempts: 30, delayMs: 2_000 };
const MAX_AT_ONCE = 32;

/** The deliveries that are under way. */
export class Outbox {
  readonly #home: Home;
  /** By lane: deliveries in one lane go one at a time. */
  readonly #lanes = new Map<string, Promise<void>>();

  constructor(home: Home) {
    this.#home = home;
  }

  /** Resolves when those of the hooks that follow a turn are over, or with `all`, every one. */
  underWay(all = false): Promise<void>[] {
    return [...this.#lanes].flatMap(([lane, done]) => (all || lane === "turnEnd" || lane === "usage" ? done : []));
  }

  /** It starts in this tick, so that logging the attempt shares the commit of its cause. */
  start(delivery: Delivery): void {
    const home = this.#home;
    const lane = courierOf(delivery).inOrder ? delivery.kind : delivery.id;
    if (this.#lanes.has(lane) || this.#lanes.size >= MAX_AT_ONCE) return;
    const done = home
      .detach(delivery.kind, () => this.#attempt(delivery))
      .then(() => {
        this.#lanes.delete(lane);
        home.advance();
        void home.log.commit();
      });
    this.#lanes.set(lane, done);
  }

  /** If it fails, the due list has the time of the next. */
  async #attempt(delivery: Delivery): Promise<void> {
    const home = this.#home;
    const { log } = home;
    const { kind, id, attempts } = delivery;
    const courier = courierOf(delivery);
    // A turn's end has events, log lines and limits of its own. The agent may not be loaded, so those come from the log.
    const turnId = kind === "turnEnd" ? delivery.turn : undefined;
    const policy = turnId === undefined ? { ...RETRY, ...courier } : log.state.loaded.turnEndRetry;
    const { maxAttempts = 1, delayMs = 0 } = policy ?? {};
    const [name, about] = turnId === undefined ? ["delivery", { kind, id }] : ["turn_end", { turn: turnId }];
    const settled = (fields: { delivered: boolean; cause?: string }): EventDesc =>
      turnId === undefined ? { type: "DeliverySettled", id, ...fields } : { type: "TurnEndSettled", turnId, ...fields };
    const giveUp = (cause: string): void => {
      log.append([...(courier.abandoned?.(home, delivery) ?? []), settled({ delivered: false, cause })]);
      home.report(`${name}_abandoned`, { ...about, cause });
    };

    const attempt = attempts + 1;
    if (attempt > maxAttempts) return giveUp("No attempt is left.");
    const fields = { attempt, retryAt: Date.now() + Math.min(delayMs * 2 ** attempts, MAX_RETRY_MS) };
    const desc: EventDesc =
      turnId === undefined
        ? { type: "DeliveryAttempted", id, ...fields }
        : { type: "TurnEndAttempted", turnId, ...fields };
    // From here on, a file's key no longer leads to the file.
    log.append([{ desc, key: kind === "file" ? id : undefined }]);
    await log.commit();
    const life = new Lifetime(log.life);
    try {
      const { phase, events } = (await courier.attempt(home, delivery, life)) ?? {};
      const batch = [...(events?.() ?? []), settled({ delivered: true })];
      // What is done for an erased conversation leaves nothing behind.
      if (phase && !delivery.outlives) phase.finish(batch, undefined);
      else log.append(batch);
      life.end();
    } catch (error) {
      life.end(new Interrupt(failure(error)));
      log.life.check();
      const cause = describeCause(error);
      if (attempt >= maxAttempts) giveUp(cause);
      else home.report(`${name}_failed`, { ...about, attempt, cause });
    }
  }
}
