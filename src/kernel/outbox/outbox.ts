// Runs each effect at least once. An attempt is logged before it is made, so even an attempt that crashes is counted.

import { describeCause } from "../../common/error.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { DAY_MS, DELIVERY_RETRY, MAX_DELIVERIES_AT_ONCE } from "../../common/limits.ts";
import { failure, Interrupt } from "../ending.ts";
import type { Delivery } from "../log/state.ts";
import type { PhaseRuntime } from "../phase/phase.ts";
import { handlerOf } from "./effect-handler.ts";

/** The effects that are under way. Which ones are still to run is in the fold, as `state.outbox`. */
export class Outbox {
  readonly #runtime: PhaseRuntime;
  /** The effects in one lane run one at a time. */
  readonly #lanes = new Map<string, { done: Promise<void>; followsTurn?: boolean }>();

  constructor(runtime: PhaseRuntime) {
    this.#runtime = runtime;
  }

  /** A promise for each running effect that follows a turn or, with `all`, for every running effect. */
  underWay(all = false): Promise<void>[] {
    return [...this.#lanes.values()].flatMap(({ done, followsTurn }) => (all || followsTurn ? done : []));
  }

  /** The attempt starts in this tick, so that its event shares a commit with the event that caused the effect. */
  start(delivery: Delivery): void {
    const runtime = this.#runtime;
    const { inOrder, laneOf, followsTurn } = handlerOf(runtime.features.effects, delivery);
    const lane = inOrder ? (laneOf?.(delivery) ?? delivery.kind) : delivery.id;
    // There are few ordered lanes, so the limit applies only to the other effects, which must not crowd them out.
    if (this.#lanes.has(lane) || (!inOrder && this.#lanes.size >= MAX_DELIVERIES_AT_ONCE)) return;
    const done = runtime
      .detach(delivery.kind, () => this.#attempt(delivery))
      .then(() => {
        this.#lanes.delete(lane);
        runtime.advance();
        void runtime.log.commit();
      });
    this.#lanes.set(lane, { done, followsTurn });
  }

  /** If the attempt fails, the effect stays in the fold with the time of the next attempt. */
  async #attempt(delivery: Delivery): Promise<void> {
    const runtime = this.#runtime;
    const { log } = runtime;
    const { id, kind, attempts } = delivery;
    const handler = handlerOf(runtime.features.effects, delivery);
    const { maxAttempts, delayMs = DELIVERY_RETRY.delayMs } = handler.retry?.(log.state) ?? DELIVERY_RETRY;
    const { name, about } = handler.logLine?.(delivery) ?? { name: "delivery", about: { kind, id } };
    const giveUp = (cause: string): void => {
      const events = handler.abandoned?.(runtime, delivery) ?? [];
      log.append([...events, { type: "DeliverySettled", id, delivered: false, cause }]);
      runtime.report(`${name}_abandoned`, { ...about, cause });
    };

    const attempt = attempts + 1;
    if (attempt > maxAttempts) return giveUp("No attempt is left.");
    const retryAt = Date.now() + Math.min(delayMs * 2 ** attempts, DAY_MS);
    log.append([{ type: "DeliveryAttempted", id, attempt, retryAt }]);
    await log.commit();
    const life = new Lifetime(log.life);
    try {
      const { phase, events } = (await handler.attempt(runtime, delivery, life)) ?? {};
      const batch = [...(events?.() ?? []), { type: "DeliverySettled", id, delivered: true } as const];
      // The writes of a hook that runs for an erased conversation are dropped.
      if (phase && !delivery.outlives) phase.finish(batch, undefined);
      else log.append(batch);
      life.end();
    } catch (error) {
      life.end(new Interrupt(failure(error)));
      log.life.check();
      const cause = describeCause(error);
      if (attempt >= maxAttempts) giveUp(cause);
      else runtime.report(`${name}_failed`, { ...about, attempt, cause });
    }
  }
}
