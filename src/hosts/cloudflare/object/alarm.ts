import { WATCHDOG_MS } from "../../../common/limits.ts";
import type { Conversation } from "../../../kernel/conversation.ts";
import type { Agenda } from "../../../kernel/host.ts";

interface AlarmStorage {
  setAlarm(at: number): unknown;
  deleteAlarm(): unknown;
}

/**
 * An object's one alarm. While work is running it is a watchdog, and otherwise it is set for the next schedule or
 * retry. Each change is a billed row, so this class remembers the stored time and writes only when that has to change.
 */
export class Alarm {
  readonly #storage: AlarmStorage;
  #at: number | "none" | "unknown";
  #snapshotWritten = false;
  #isSetForNow = false;

  /** Takes the agenda of the log as it was loaded. */
  constructor(storage: AlarmStorage, { busy, nextAt }: Agenda) {
    this.#storage = storage;
    this.#at = busy || nextAt !== undefined ? "unknown" : "none";
  }

  /** The alarm's handler. Starts the work that is due, and sets the next alarm. */
  ring(conversation: Conversation): void {
    this.#at = "none";
    this.#snapshotWritten = this.#isSetForNow = false;
    conversation.advance();
    // If the log has closed, an erasure is in progress and sets the alarm itself.
    if (!conversation.log.life.ended) this.follow(conversation.agenda);
  }

  /** Sets the alarm for now. Until the alarm has fired, no change of the agenda can postpone it. */
  ringNow(): void {
    if (!this.#isSetForNow) void this.#storage.setAlarm(Date.now());
    this.#isSetForNow = true;
  }

  /**
   * Sets the alarm for an agenda. This does not await, so the change is part of the commit that caused it. If the write
   * fails, the runtime resets the object.
   */
  follow({ busy, nextAt }: Agenda, wroteSnapshot = false): void {
    if (this.#isSetForNow) return;
    const at = this.#at;
    const wanted = busy ? Math.min(Date.now() + WATCHDOG_MS, nextAt ?? Infinity) : (nextAt ?? "none");
    // A turn that wrote a snapshot makes up for that row by not deleting its watchdog, which fires once and finds no
    // work.
    const mayFireEarly = busy || this.#snapshotWritten || wroteSnapshot;
    this.#snapshotWritten = busy && (this.#snapshotWritten || wroteSnapshot);
    if (at === wanted || (mayFireEarly && typeof at === "number" && (wanted === "none" || at <= wanted))) return;
    this.#at = wanted;
    void (wanted === "none" ? this.#storage.deleteAlarm() : this.#storage.setAlarm(wanted));
  }
}
