import { WATCHDOG_MS } from "../../../common/limits.ts";
import type { Conversation } from "../../../kernel/conversation.ts";
import type { Agenda } from "../../../kernel/log/due.ts";

interface AlarmStorage {
  setAlarm(at: number): unknown;
  deleteAlarm(): unknown;
}

/**
 * An object's one alarm: the watchdog while work is under way, and otherwise the next schedule or retry. Each change
 * is a billed row, so it remembers what is set and writes only what differs.
 */
export class Alarm {
  readonly #storage: AlarmStorage;
  #at: number | "none" | "unknown";
  #snapshotWritten = false;
  #ringsNow = false;

  /** `agenda` is that of the log as it was found. */
  constructor(storage: AlarmStorage, { busy, nextAt }: Agenda) {
    this.#storage = storage;
    this.#at = busy || nextAt !== undefined ? "unknown" : "none";
  }

  /** The alarm's handler: starts what is due, and sets the next. */
  ring(conversation: Conversation): void {
    this.#at = "none";
    this.#snapshotWritten = this.#ringsNow = false;
    conversation.advance();
    // An erasure has taken the alarm over.
    if (!conversation.log.life.ended) this.follow(conversation.agenda);
  }

  /** Makes the alarm ring at once. Until it has, no agenda can put it off. */
  ringNow(): void {
    if (!this.#ringsNow) void this.#storage.setAlarm(Date.now());
    this.#ringsNow = true;
  }

  /** It awaits nothing, so the change is part of the commit that caused it. A failed write resets the object. */
  follow({ busy, nextAt }: Agenda, wroteSnapshot = false): void {
    if (this.#ringsNow) return;
    const at = this.#at;
    const wanted = busy ? Math.min(Date.now() + WATCHDOG_MS, nextAt ?? Infinity) : (nextAt ?? "none");
    // A turn that wrote a snapshot saves that row again: its watchdog is left to ring once and find nothing to do.
    const mayRingEarly = busy || this.#snapshotWritten || wroteSnapshot;
    this.#snapshotWritten = busy && (this.#snapshotWritten || wroteSnapshot);
    if (at === wanted || (mayRingEarly && typeof at === "number" && (wanted === "none" || at <= wanted))) return;
    this.#at = wanted;
    void (wanted === "none" ? this.#storage.deleteAlarm() : this.#storage.setAlarm(wanted));
  }
}
