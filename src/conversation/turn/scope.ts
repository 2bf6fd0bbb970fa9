import type { UserMessage } from "../../definition/context.ts";
import type { User } from "../../events/values.ts";
import { currentIndex } from "../../log/window.ts";
import type { Runner } from "../runner.ts";
import type { Phase } from "./phase.ts";

/** What `context.signal` aborts with, and what is thrown at code that goes on after its turn has ended. */
export class TurnEnded extends Error {
  override readonly name = "AbortError";
}

/** A stretch in which user code runs for one turn and user: the turn itself, its admission, or a hook after its end. */
export class Scope {
  readonly runner: Runner;
  readonly turnId: string;
  readonly user: User;
  readonly phases = new Set<Phase>();
  /** The turn that events staged here belong to. They belong to none once that turn has stopped. */
  eventTurn: string | undefined;
  step = 0;
  /** The message is not yet stored. */
  admitting = false;
  /** Set by `stopSync`. */
  halt: { detail: string | undefined } | undefined;
  readonly #message: UserMessage | undefined;
  readonly #controller = new AbortController();
  readonly #cleanUps: (() => unknown)[] = [];
  #endedBy: unknown;

  constructor(runner: Runner, turnId: string, user: User | undefined, message?: UserMessage) {
    this.runner = runner;
    this.turnId = turnId;
    this.user = user ?? { id: runner.host.owner };
    this.#message = message;
    runner.scopes.add(this);
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get ended(): boolean {
    return this.#endedBy !== undefined;
  }

  get message(): UserMessage | undefined {
    const { entries } = this.runner.log.state.window;
    const entry = entries[currentIndex(entries)];
    if (this.#message || entry?.message.role !== "user") return this.#message;
    return { id: entry.id, content: entry.message.content, attachments: entry.message.attachments, meta: entry.meta };
  }

  /** Call it after awaiting user code, and before staging anything. */
  check(): void {
    if (this.ended) throw this.#endedBy instanceof Error ? this.#endedBy : new TurnEnded("The turn has ended.");
  }

  /** Stores a `stop`. Only a running turn has anything to stop. */
  requestStop(_stop: { detail?: string }): void {}

  stopSync(detail: string | undefined): never {
    const stopped = new TurnEnded("The turn was stopped.");
    if (!this.ended) {
      this.halt = { detail };
      this.halted(stopped);
    }
    throw stopped;
  }

  defer(cleanUp: () => unknown): void {
    if (this.ended) this.#cleanUp(cleanUp);
    else this.#cleanUps.push(cleanUp);
  }

  /** Ends the scope. With a `reason`, what is still under way is aborted. */
  close(reason?: Error): void {
    if (this.ended) return;
    this.#endedBy = reason ?? true;
    this.runner.scopes.delete(this);
    if (reason) this.#controller.abort(reason);
    for (const cleanUp of this.#cleanUps.splice(0)) this.#cleanUp(cleanUp);
  }

  protected halted(reason: Error): void {
    this.close(reason);
  }

  #cleanUp(cleanUp: () => unknown): void {
    void this.runner.background("defer", cleanUp);
  }
}
