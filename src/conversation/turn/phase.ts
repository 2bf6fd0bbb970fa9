import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import type { Context } from "../../definition/context.ts";
import { messagesOf } from "../../log/window.ts";
import type { Prepared } from "../send.ts";
import { type Scope, TurnEnded } from "./scope.ts";
import { StoreWrites } from "./store-writes.ts";

/**
 * The unit that runs again as a whole after a restart: an admission, a model call, one tool call, an after-hook.
 * What user code does through its context is held back, and staged together with the phase's outcome.
 */
export class Phase {
  readonly scope: Scope;
  /** Set by `context.stop`. */
  stop: { detail?: string } | undefined;
  readonly #scheduled: Prepared[] = [];
  #writes: StoreWrites | undefined;
  #context: Context | undefined;

  constructor(scope: Scope) {
    scope.check();
    this.scope = scope;
    scope.phases.add(this);
  }

  get context(): Context {
    this.#context ??= this.#createContext();
    return this.#context;
  }

  check(): void {
    this.scope.check();
  }

  /** Stages what the phase did. Call it in the same tick that stages the outcome. */
  end(): void {
    const { eventTurn, phases } = this.scope;
    if (!phases.delete(this)) return;
    if (this.stop) this.scope.requestStop(this.stop);
    for (const { store } of this.#scheduled) store();
    this.#writes?.stage(eventTurn);
  }

  /** Ends the phase as if it had never run. */
  discard(): void {
    this.scope.phases.delete(this);
  }

  /** Those of the phases that began before this one and are still open, the latest first. */
  #earlierWrites(): StoreWrites[] {
    const open = [...this.scope.phases];
    return open
      .slice(0, Math.max(0, open.indexOf(this)))
      .flatMap((phase) => phase.#writes ?? [])
      .reverse();
  }

  #assertOpen(): void {
    if (this.scope.ended || !this.scope.phases.has(this)) {
      throw new TurnEnded(
        "This context's phase has ended: write from the hook or tool call that was given it, before it returns.",
      );
    }
  }

  #createContext(): Context {
    const { scope } = this;
    const { host, log } = scope.runner;
    return {
      user: clone(scope.user),
      owner: host.owner,
      conversationId: host.conversationId,
      get turn() {
        return { id: scope.turnId, message: clone(scope.message), step: scope.step };
      },
      get messages() {
        return clone(messagesOf(log.state.window));
      },
      signal: scope.signal,
      getStore: (store) => {
        this.#writes ??= new StoreWrites(
          scope.runner,
          () => this.#assertOpen(),
          () => this.#earlierWrites(),
        );
        return this.#writes.handle(store);
      },
      stop: (detail) => {
        // A context that was kept from an earlier phase can still stop its turn.
        for (const phase of scope.phases.has(this) ? [this] : scope.phases) phase.stop ??= { detail };
        if (!scope.phases.has(this)) scope.requestStop({ detail });
      },
      stopSync: (detail) => scope.stopSync(detail),
      schedule: async (message) => {
        this.#assertOpen();
        if (scope.admitting) {
          throw new TurnlogError(
            "misconfigured",
            "A scheduled message passes onUserMessage too, so call `schedule` from a later hook.",
          );
        }
        const prepared = await scope.runner.prepareScheduled(message, scope.user);
        this.#assertOpen();
        prepared.checkRoom(this.#scheduled.flatMap(({ queued }) => queued ?? []));
        this.#scheduled.push(prepared);
        return { turn: prepared.turn };
      },
      defer: (cleanUp) => scope.defer(cleanUp),
    };
  }
}
