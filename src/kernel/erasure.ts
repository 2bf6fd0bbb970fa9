// Erasing a conversation. The effects that still have to run, such as `onErase`, are carried over into a new log.
// That log is no conversation, and is deleted once its outbox is empty.

import { within } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { closeBackgroundWork, closeFeatures } from "./closing.ts";
import { closedCallEvents } from "./ending.ts";
import type { Effect } from "./events/effects.ts";
import type { Desc, EventDesc } from "./events/schema.ts";
import { originOf } from "./inbox/ids.ts";
import type { Inbox } from "./inbox/inbox.ts";
import { agentNameOf, type Delivery, exists } from "./log/state.ts";
import { erasuresBefore, handlerOf } from "./outbox/effect-handler.ts";
import type { Outbox } from "./outbox/outbox.ts";
import type { Runtime } from "./runtime.ts";
import type { Turns } from "./turn/turns.ts";

/** How long an erasure waits for `createAgent`. */
const LOAD_TIMEOUT_MS = 5_000;
/** How long an erasure waits for the effects that it carries over. They go on after that. */
const EFFECTS_TIMEOUT_MS = 5_000;

type ErasableRuntime = Runtime & { readonly turns: Turns; readonly inbox: Inbox; readonly outbox: Outbox };

type ErasureReason = Extract<Effect, { kind: "onErase" }>["reason"];

export async function erase(runtime: ErasableRuntime, reason: ErasureReason): Promise<void> {
  const { log } = runtime;
  const { state } = log;
  if (exists(state) && !runtime.loadedAgent)
    await within(
      runtime.loadAgent().catch(() => {}),
      LOAD_TIMEOUT_MS,
      () => {},
    );
  log.life.check();
  // None of these events is stored. They are only folded, so that the outbox holds the effects that follow from them.
  if (state.turn) runtime.turns.turnOf(state.turn).end({ reason: "cancelled" });
  const why = "it was erased";
  log.append([
    ...closedCallEvents(state, why),
    ...closeBackgroundWork(state, { why }),
    ...closeFeatures(runtime, "erasure"),
  ]);
  const carryOver = eventsToCarryOver(runtime, reason);
  log.close(new TurnlogError("gone", "The conversation was erased."));
  await runtime.host.erase(carryOver);
}

/** The events that begin the next log: one for each effect that survives the erasure. */
function eventsToCarryOver(runtime: Runtime, reason: ErasureReason): EventDesc[] {
  const { log, stores, loadedAgent } = runtime;
  const { state } = log;
  const events: EventDesc[] = [];
  const carry = (id: string, errand: Effect, more?: Pick<Delivery, "user" | "body">): void =>
    void events.push({ type: "DeliveryOwed", id, errand, ...more, outlives: true });
  const inherited = state.outbox.findLast(({ kind, outlives }) => kind === "onCancel" && outlives);
  const earlierErasures = inherited ? [...erasuresBefore(log, inherited.seq)] : [];
  let ownStores: Desc<"Erased">["stores"];
  let lastStores: typeof ownStores;
  for (const delivery of state.outbox) {
    if (!handlerOf(runtime.features.effects, delivery).survivesErasure?.(delivery)) continue;
    const { id, user, outlives, body, seq, attempts: _attempts, dueAt: _dueAt, ...effect } = delivery;
    // `onCancel` may need the stores as they were at its own erasure, so an `Erased` event with those goes before it.
    if (effect.kind === "onCancel") {
      if (!outlives) ownStores ??= stores.shown(true);
      const needed = outlives ? earlierErasures.find((erasure) => erasure.seq < seq)?.stores : ownStores;
      if (needed !== lastStores) events.push({ type: "Erased", agent: agentNameOf(state), stores: needed });
      lastStores = needed;
    }
    carry(id, effect, { user, body: outlives || !("turn" in effect) ? body : originOf(log, effect.turn)?.body });
  }
  // An agent that cannot be made may have the hook.
  if (exists(state) && (loadedAgent?.hooks.has("erase") ?? true))
    carry(`onErase:${state.mark}`, { kind: "onErase", reason, stores: ownStores ?? stores.shown(true) });
  if (events[0]?.type === "DeliveryOwed") events.unshift({ type: "Erased", agent: agentNameOf(state) });
  return events;
}

/** Runs the erasures that no request asks for, one at a time. */
export class Eraser {
  readonly #runtime: ErasableRuntime;
  #isErasing = false;

  constructor(runtime: ErasableRuntime) {
    this.#runtime = runtime;
  }

  /** Starts `erasure`, unless another is under way or somebody has begun to use the conversation again. */
  startWhenIdle(name: string, erasure: () => Promise<void>): void {
    const runtime = this.#runtime;
    if (this.#isErasing || !runtime.inbox.isEmpty) return;
    this.#isErasing = true;
    void runtime.detach(name, () => erasure().finally(() => (this.#isErasing = false)));
  }

  discardWhenIdle(): void {
    this.startWhenIdle("discard", () => this.discard());
  }

  /** Deletes a log that is no conversation. No hook runs. */
  discard(): Promise<void> {
    const { log, host } = this.#runtime;
    log.close(new TurnlogError("unavailable", "The conversation was being erased. Send the request again."));
    return host.erase([]);
  }

  /**
   * Takes over the effects that survived the erasure of the conversation with this name. The events are written before
   * this returns. The promise resolves when the effects have run, or after `EFFECTS_TIMEOUT_MS`.
   */
  async inherit(carryOver: EventDesc[]): Promise<void> {
    if (carryOver.length === 0) return;
    const { log, outbox, inbox } = this.#runtime;
    const deadline = Date.now() + EFFECTS_TIMEOUT_MS;
    this.#isErasing = true;
    log.append(carryOver);
    this.#runtime.advance();
    await log.commit();
    while (outbox.underWay(true).length > 0 && Date.now() < deadline)
      await within<unknown>(Promise.all(outbox.underWay(true)), deadline - Date.now(), () => {});
    this.#isErasing = false;
    if (!log.life.ended && log.state.erased && log.state.outbox.length === 0 && inbox.isEmpty) await this.discard();
  }
}
