// Telling the outside at least once. Each attempt is logged before it is made, so even one that crashes counts.

import { describeCause } from "../../common/error.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { DAY_MS, MAX_DELIVERIES_AT_ONCE } from "../../common/limits.ts";
import { failure, Interrupt } from "../ending.ts";
import type { Delivery } from "../log/state.ts";
import type { Runtime } from "../phase/phase.ts";
import { type EffectHandlers, handlerOf, termsOf } from "./handlers.ts";

/** The deliveries that are under way. */
export class Outbox {
  /** The handlers that the features supply. */
  readonly effects: Partial<EffectHandlers>;
  readonly #runtime: Runtime;
  /** By lane: deliveries in one lane go one at a time. */
  readonly #lanes = new Map<string, { done: Promise<void>; followsTurn?: boolean }>();

  constructor(runtime: Runtime, effects: Partial<EffectHandlers>) {
    this.effects = effects;
    this.#runtime = runtime;
  }

  /** Those of the hooks that follow a turn or, with `all`, every one. Each resolves when it is over. */
  underWay(all = false): Promise<void>[] {
    return [...this.#lanes.values()].flatMap(({ done, followsTurn }) => (all || followsTurn ? done : []));
  }

  /** It starts in this tick, so that logging the attempt shares the commit of its cause. */
  start(delivery: Delivery): void {
    const runtime = this.#runtime;
    const { inOrder, lineOf, followsTurn } = handlerOf(this.effects, delivery);
    const lane = inOrder ? (lineOf?.(delivery) ?? delivery.kind) : delivery.id;
    // The ordered lanes are few, so the limit is for the others, which must not crowd them out.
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

  /** If it fails, the due list has the time of the next. */
  async #attempt(delivery: Delivery): Promise<void> {
    const runtime = this.#runtime;
    const { log } = runtime;
    const { attempts } = delivery;
    const handler = handlerOf(this.effects, delivery);
    const { maxAttempts, delayMs, attempted, settled, logLine } = termsOf(this.effects, delivery, log.state);
    const giveUp = (cause: string): void => {
      log.append([...(handler.abandoned?.(runtime, delivery) ?? []), settled({ delivered: false, cause })]);
      runtime.report(`${logLine.name}_abandoned`, { ...logLine.about, cause });
    };

    const attempt = attempts + 1;
    if (attempt > maxAttempts) return giveUp("No attempt is left.");
    log.append([attempted({ attempt, retryAt: Date.now() + Math.min(delayMs * 2 ** attempts, DAY_MS) })]);
    await log.commit();
    const life = new Lifetime(log.life);
    try {
      const { phase, events } = (await handler.attempt(runtime, delivery, life)) ?? {};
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
      else runtime.report(`${logLine.name}_failed`, { ...logLine.about, attempt, cause });
    }
  }
}
