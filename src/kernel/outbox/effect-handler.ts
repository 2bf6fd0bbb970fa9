// What a handler for one kind of effect looks like, and what handlers share.

import type { Lifetime } from "../../common/lifetime.ts";
import type { Desc } from "../events/schema.ts";
import { payloadOf } from "../events/values.ts";
import { originOf } from "../inbox/ids.ts";
import type { Log, NewEvent } from "../log/log.ts";
import { eventsBefore, visibleEventsBefore } from "../log/read.ts";
import type { Delivery, State } from "../log/state.ts";
import { Phase, type PhaseRuntime, type PhaseScope } from "../phase/phase.ts";

type DeliveryOf<Kind extends Delivery["kind"]> = Extract<Delivery, { kind: Kind }>;

/** What is stored when an attempt succeeds: the writes of the user code that it ran, and the events that follow from it. */
interface Delivered {
  phase?: Phase;
  events?(): NewEvent[];
}

export interface EffectHandler<Kind extends Delivery["kind"]> {
  /** Carries out the effect. If it throws, the effect is tried again later. */
  attempt(runtime: PhaseRuntime, delivery: DeliveryOf<Kind>, life: Lifetime): Promise<Delivered | undefined>;
  /** Effects of this kind run one at a time, in order. */
  inOrder?: boolean;
  /** Splits the effects that run in order into separate lanes. */
  laneOf?(delivery: DeliveryOf<Kind>): string;
  /** For a conversation in this process, a turn's result waits a moment for the effect. */
  followsTurn?: boolean;
  /** As on `Due`. */
  leadsToTurn?: boolean;
  isCleanup?: boolean;
  /** Whether the effect still has to run after the conversation is erased. */
  survivesErasure?(delivery: DeliveryOf<Kind>): boolean;
  /** Replaces `DELIVERY_RETRY`. The agent may not be loaded, so the values have to come from the state. */
  retry?(state: State): { maxAttempts: number; delayMs?: number };
  /** The name and the fields of the log lines about a failure. Default: "delivery", with the effect's kind and id. */
  logLine?(delivery: DeliveryOf<Kind>): { name: string; about: object };
  /** The events to store when the last attempt has failed. */
  abandoned?(runtime: PhaseRuntime, delivery: DeliveryOf<Kind>): NewEvent[];
}

export type EffectHandlers = { [Kind in Delivery["kind"]]: EffectHandler<Kind> };

export function handlerOf<Kind extends Delivery["kind"]>(
  effects: EffectHandlers,
  { kind }: { kind: Kind },
): EffectHandler<Kind> {
  const handler = effects[kind];
  if (!handler) throw new Error(`No feature handles the effect "${kind}".`);
  return handler;
}

/** A phase for user code that runs after its turn, or beside it. */
export async function phaseFor(
  runtime: PhaseRuntime,
  { turn = "", user, seq, outlives, body }: Pick<Delivery, "user" | "seq" | "outlives" | "body"> & { turn?: string },
  life: Lifetime,
  deadlines?: PhaseScope["deadlines"],
): Promise<Phase> {
  await runtime.loadAgent();
  const asked = outlives ? { message: undefined, body } : askedIn(runtime.log, turn, seq);
  return new Phase(runtime, { id: turn, user, step: 0, ...asked, life, deadlines });
}

/** The erasures before `fromSeq`, newest first. An effect at `fromSeq` has outlived the first of them. */
export function* erasuresBefore(log: Log, fromSeq: number): Generator<Desc<"Erased"> & { seq: number }> {
  for (const { desc, seq } of eventsBefore(log, fromSeq)) if (desc.type === "Erased") yield { ...desc, seq };
}

/** The turn's message and body. The conversation may have moved on since, so they come from the log. */
function askedIn(log: Log, turn: string, seq: number): Pick<PhaseScope, "message" | "body"> {
  const origin = originOf(log, turn);
  const body = origin?.body;
  if (origin?.type === "MessageQueued") return { message: { id: turn, ...payloadOf(origin) }, body };
  for (const { id, desc } of visibleEventsBefore(log, seq)) {
    if (desc.type === "UserMessage" && !desc.steered)
      return { message: { id: desc.messageId ?? id, ...payloadOf(desc) }, body };
  }
  return { message: undefined, body };
}
