// Tells waiting calls that their sign-in has ended, at least once.

import type { Verbs } from "../../agent/verbs.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import { type Delivery, type KeyValues, Table, type WaitingCall } from "./rows.ts";

/** Lets a call go on or, with `error`, ends it. */
export type AnswerCall = (call: WaitingCall, error: string | undefined) => Promise<unknown>;

/** The one method of a conversation that a delivery uses. */
type Answerable = Pick<Verbs, "sendAnswer">;

export function answerCall(conversation: Answerable, call: WaitingCall, error: string | undefined): Promise<unknown> {
  return conversation.sendAnswer(call.toolCallId, error === undefined ? { result: true } : { error });
}

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 10 * 60 * 1_000;
/** With the delays above, this is about a day. */
const MAX_ATTEMPTS = 150;
/** A call may not be waiting yet when its sign-in ends. After about an hour, its conversation counts as erased. */
const MAX_ATTEMPTS_IF_UNKNOWN = 18;

export class Deliveries {
  readonly #rows: Table<Delivery>;
  readonly #answer: AnswerCall;

  constructor(storage: KeyValues, answer: AnswerCall) {
    this.#rows = new Table(storage, "delivery");
    this.#answer = answer;
  }

  get dueTimes(): number[] {
    return this.#rows.all().map(([, { dueAt }]) => dueAt);
  }

  add(call: WaitingCall, error: string | undefined): void {
    this.#rows.put(crypto.randomUUID(), { call, error, attempts: 0, dueAt: Date.now() });
  }

  async deliverDue(): Promise<void> {
    const due = this.#rows.all().filter(([, { dueAt }]) => dueAt <= Date.now());
    await Promise.all(due.map(([id, delivery]) => this.#deliver(id, delivery)));
  }

  async #deliver(id: string, { call, error, attempts }: Delivery): Promise<void> {
    // The next attempt is stored first, in case the object restarts during this one.
    const dueAt = Date.now() + Math.min(FIRST_RETRY_MS * 2 ** attempts, MAX_RETRY_MS);
    this.#rows.put(id, { call, error, attempts: attempts + 1, dueAt });
    try {
      await this.#answer(call, error);
    } catch (failure) {
      const code = failure instanceof TurnlogError ? failure.code : undefined;
      const isClosed = code === "conflict" || code === "gone";
      if (code === "not_found" && attempts < MAX_ATTEMPTS_IF_UNKNOWN) return;
      if (code !== "not_found" && !isClosed) {
        const willRetry = attempts < MAX_ATTEMPTS;
        report("mcp_sign_in_undelivered", { ...call, willRetry, cause: describeCause(failure) });
        if (willRetry) return;
      }
    }
    this.#rows.delete(id);
  }
}
