// Erasing a conversation. What it still owes the outside is carried over into a new log, which goes when that is done.

import { within } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { childrenOf } from "../features/sub-agents/status.ts";
import { agentConfigEvents } from "./agent-config.ts";
import { droppedJobEvents } from "./calls/jobs.ts";
import type { Definition } from "./definition/definition.ts";
import { closedCallEvents } from "./ending.ts";
import type { Effect } from "./events/effects.ts";
import type { Desc, EventDesc } from "./events/schema.ts";
import { originOf } from "./inbox/ids.ts";
import type { Inbox } from "./inbox/inbox.ts";
import { dueList } from "./log/due.ts";
import { agentNameOf, type Delivery, exists } from "./log/state.ts";
import { cutOff } from "./model-request.ts";
import { erasuresBefore, handlerOf } from "./outbox/handlers.ts";
import type { Outbox } from "./outbox/outbox.ts";
import type { Runtime } from "./phase/phase.ts";
import type { Turns } from "./turn/turns.ts";

/** An erasure does not wait longer for `createAgent`. */
const LOAD_TIMEOUT_MS = 5_000;
const RETRY_EXPIRY_MS = 60 * 60 * 1_000;
/** How long a fork may take for one page or file, and an erasure waits for the hooks and children that it sets off. */
const COPY_PATIENCE_MS = 30_000;
const INHERIT_PATIENCE_MS = 5_000;

/** What erasing needs of a conversation, beyond what a phase does. */
interface Erasable extends Runtime {
  readonly loadedAgent: Definition | undefined;
  readonly turns: Turns;
  readonly inbox: Inbox;
  readonly outbox: Outbox;
}

type Reason = Extract<Effect, { kind: "onErase" }>["reason"];

export async function erase(runtime: Erasable, reason: Reason): Promise<void> {
  const { log } = runtime;
  const { state } = log;
  if (exists(state) && !runtime.loadedAgent)
    await within(
      runtime.loadAgent().catch(() => {}),
      LOAD_TIMEOUT_MS,
      () => {},
    );
  log.life.check();
  // None of this is stored. It is folded, so that the outbox says what is owed.
  if (state.turn) runtime.turns.turnOf(state.turn).end({ reason: "cancelled" });
  log.append([
    ...closedCallEvents(state, "it was erased"),
    ...droppedJobEvents(state.jobs, "it was erased"),
    ...state.requests.map(cutOff),
  ]);
  const remnant = remnantOf(runtime, reason);
  log.close(new TurnlogError("gone", "The conversation was erased."));
  await runtime.host.erase(remnant);
}

/** The events that begin the next log: all that this one still owes, if it owes anything. */
function remnantOf({ log, stores, loadedAgent, outbox }: Erasable, reason: Reason): EventDesc[] {
  const { state } = log;
  const outliving = (id: string, errand: Effect, more?: Pick<Delivery, "user" | "body">): Desc<"DeliveryOwed"> => ({
    type: "DeliveryOwed",
    id,
    errand,
    ...more,
    outlives: true,
  });
  const inherited = state.outbox.findLast(({ kind, outlives }) => kind === "onCancel" && outlives);
  const earlier = inherited ? [...erasuresBefore(log, inherited.seq)] : [];
  let own: Desc<"Erased">["stores"];
  // Finding a call's tool, and stopping its work, may take what the stores held. So each call follows its own erasure.
  const remnant: EventDesc[] = [];
  let lastHeld: typeof own;
  for (const delivery of state.outbox) {
    if (!handlerOf(outbox.effects, delivery).survivesErasure?.(delivery)) continue;
    const { id, user, outlives, body, seq, attempts: _attempts, dueAt: _dueAt, ...errand } = delivery;
    if (errand.kind === "onCancel") {
      if (!outlives) own ??= stores.shown(true);
      const held = outlives ? earlier.find((erasure) => erasure.seq < seq)?.stores : own;
      if (held !== lastHeld) remnant.push({ type: "Erased", agent: agentNameOf(state), stores: held });
      lastHeld = held;
    }
    remnant.push(
      outliving(id, errand, { user, body: outlives || !("turn" in errand) ? body : originOf(log, errand.turn)?.body }),
    );
  }
  for (const named of childrenOf(log))
    remnant.push(outliving(`erase:${named.toolCallId}`, { kind: "child", op: "erase", ...named }));
  // An agent that cannot be made may have the hook.
  if (exists(state) && (loadedAgent?.hooks.has("erase") ?? true))
    remnant.push(outliving(`onErase:${state.mark}`, { kind: "onErase", reason, stores: own ?? stores.shown(true) }));
  if (remnant[0]?.type === "DeliveryOwed") remnant.unshift({ type: "Erased", agent: agentNameOf(state) });
  return remnant;
}

/** A deploy may have changed `retention` since it was logged, so it is today's agent that decides. */
async function expire(runtime: Erasable): Promise<void> {
  const { log } = runtime;
  const { state } = log;
  try {
    log.append(agentConfigEvents(state, await runtime.loadAgent()));
  } catch (error) {
    log.append([{ type: "Watched", ...state.loaded.watched, idleMs: Date.now() - state.activeAt + RETRY_EXPIRY_MS }]);
    throw error;
  }
  if (dueList(state).some(({ kind, at }) => kind === "retention" && at <= Date.now()))
    await erase(runtime, "retention");
}

/** Erases what nobody has asked to: an idle conversation, and a log that is none, such as an unfinished fork. */
export class Eraser {
  /** When the latest part of a fork came. */
  copiedAt = 0;
  readonly #runtime: Erasable;
  #isAtWork = false;

  constructor(runtime: Erasable) {
    this.#runtime = runtime;
  }

  get isBeingCopied(): boolean {
    return this.#runtime.log.state.copying !== undefined && Date.now() < this.copiedAt + COPY_PATIENCE_MS;
  }

  begin(due: "retention" | "remnant"): void {
    const runtime = this.#runtime;
    // Somebody may have begun to use it again.
    if (this.#isAtWork || this.isBeingCopied || !runtime.inbox.isEmpty) return;
    this.#isAtWork = true;
    void runtime.detach(due, () =>
      (due === "retention" ? expire(runtime) : this.discard()).finally(() => (this.#isAtWork = false)),
    );
  }

  discard(): Promise<void> {
    this.#runtime.log.close(
      new TurnlogError("unavailable", "The conversation was being erased. Send the request again."),
    );
    return this.#runtime.host.erase([]);
  }

  /**
   * Takes on what the erased conversation of this name still owed. The remnant is written before this returns. The
   * promise resolves when it has been delivered, or has had its time.
   */
  async inherit(remnant: EventDesc[]): Promise<void> {
    if (remnant.length === 0) return;
    const { log, outbox, inbox } = this.#runtime;
    const deadline = Date.now() + INHERIT_PATIENCE_MS;
    this.#isAtWork = true;
    log.append(remnant);
    this.#runtime.advance();
    await log.commit();
    while (outbox.underWay(true).length > 0 && Date.now() < deadline)
      await within<unknown>(Promise.all(outbox.underWay(true)), deadline - Date.now(), () => {});
    this.#isAtWork = false;
    if (!log.life.ended && log.state.erased && log.state.outbox.length === 0 && inbox.isEmpty) await this.discard();
  }
}
