// Telling the outside at least once. Each attempt is logged before it is made, so even one that crashes counts.

import { describeCause } from "../common/error.ts";
import { Lifetime } from "../common/lifetime.ts";
import { DAY_MS, MAX_DELIVERIES_AT_ONCE } from "../common/limits.ts";
import type { Delivery } from "../log/state.ts";
import { type Couriers, courierOf, termsOf } from "./couriers.ts";
import { failure, Interrupt } from "./ending.ts";
import type { Home } from "./phase.ts";

/** The deliveries that are under way. */
export class Outbox {
  /** The handlers that the features supply. */
  readonly effects: Partial<Couriers>;
  readonly #home: Home;
  /** By lane: deliveries in one lane go one at a time. */
  readonly #lanes = new Map<string, { done: Promise<void>; followsTurn?: boolean }>();

  constructor(home: Home, effects: Partial<Couriers>) {
    this.effects = effects;
    this.#home = home;
  }

  /** Those of the hooks that follow a turn or, with `all`, every one. Each resolves when it is over. */
  underWay(all = false): Promise<void>[] {
    return [...this.#lanes.values()].flatMap(({ done, followsTurn }) => (all || followsTurn ? done : []));
  }

  /** It starts in this tick, so that logging the attempt shares the commit of its cause. */
  start(delivery: Delivery): void {
    const home = this.#home;
    const { inOrder, lineOf, followsTurn } = courierOf(this.effects, delivery);
    const lane = inOrder ? (lineOf?.(delivery) ?? delivery.kind) : delivery.id;
    // The ordered lanes are few, so the limit is for the others, which must not crowd them out.
    if (this.#lanes.has(lane) || (!inOrder && this.#lanes.size >= MAX_DELIVERIES_AT_ONCE)) return;
    const done = home
      .detach(delivery.kind, () => this.#attempt(delivery))
      .then(() => {
        this.#lanes.delete(lane);
        home.advance();
        void home.log.commit();
      });
    this.#lanes.set(lane, { done, followsTurn });
  }

  /** If it fails, the due list has the time of the next. */
  async #attempt(delivery: Delivery): Promise<void> {
    const home = this.#home;
    const { log } = home;
    const { attempts } = delivery;
    const courier = courierOf(this.effects, delivery);
    const { maxAttempts, delayMs, attempted, settled, logLine } = termsOf(this.effects, delivery, log.state);
    const giveUp = (cause: string): void => {
      log.append([...(courier.abandoned?.(home, delivery) ?? []), settled({ delivered: false, cause })]);
      home.report(`${logLine.name}_abandoned`, { ...logLine.about, cause });
    };

    const attempt = attempts + 1;
    if (attempt > maxAttempts) return giveUp("No attempt is left.");
    log.append([attempted({ attempt, retryAt: Date.now() + Math.min(delayMs * 2 ** attempts, DAY_MS) })]);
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
      else home.report(`${logLine.name}_failed`, { ...logLine.about, attempt, cause });
    }
  }
}
