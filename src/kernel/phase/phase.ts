// The one place where a user's code runs.

import { describeDuration, describeLimit } from "../../common/amounts.ts";
import { isThenable, type MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import type { AgentLimits } from "../../common/limits.ts";
import type { Completion } from "../../models/request.ts";
import type { Context, UserMessage } from "../definition/context.ts";
import { HOOK_METHODS, type HookId, type HookPayloads, type HookResults } from "../definition/hooks.ts";
import { Interrupt } from "../ending.ts";
import type { MessageLike } from "../events/inputs.ts";
import type { Desc, Stop } from "../events/schema.ts";
import type { Payload, User } from "../events/values.ts";
import { wholeMessage, withoutHiddenFiles } from "../log/entry.ts";
import { turnKey } from "../log/journal.ts";
import type { NewEvent, PlacedEvent } from "../log/log.ts";
import { visibleEventsBefore } from "../log/read.ts";
import { usageSoFar } from "../log/state.ts";
import { messagesOf } from "../log/window.ts";
import { type PhaseContext, RUNTIME, type Runtime } from "../runtime.ts";
import { StoreWrites } from "./stores.ts";

/** What a phase needs of its conversation. */
export interface PhaseRuntime extends Runtime {
  /** Checks a message that `phase` schedules. The phase then stores it with its outcome. */
  schedule(message: MessageLike, phase: Phase): Promise<{ turn: string }>;
  complete(phase: Phase, signal: AbortSignal, ...request: Parameters<Context["complete"]>): Promise<Completion>;
}

/** The turn that a phase works for. That turn may be running, not yet started, or over. */
export interface PhaseScope {
  readonly id: string;
  readonly user: User | undefined;
  readonly step: number;
  readonly message: UserMessage | undefined;
  readonly body?: Payload["meta"];
  /** Gives the context its signal. The functions that were passed to `context.defer` run when it ends. */
  readonly life: Lifetime;
  /** The time limits on each user function of the phase. The shortest applies. Default: `hookTimeoutMs`. */
  readonly deadlines?: readonly Extract<keyof AgentLimits, `${string}TimeoutMs`>[];
  /** The phase checks a message or an answer whose turn has not begun. */
  readonly isArrival?: boolean;
  /** The open phases. Only a running turn has this field and the two below. */
  readonly phases?: Set<Phase>;
  readonly stop?: Stop;
  requestStop?(stop: Stop): void;
}

/**
 * The unit that runs again as a whole after a restart: a message's arrival, a model call, one tool call, a later hook.
 * What user code does through its context is held back, and appended in one batch with the phase's outcome.
 */
export class Phase {
  readonly scope: PhaseScope;
  /** The events of the messages that the phase has scheduled, by id. */
  readonly scheduled = new Map<string, { queued: Desc<"MessageQueued">; events: PlacedEvent[] }>();
  /** For each request to a model that the phase's code has under way, a function that counts its cost. */
  readonly requests = new Set<() => void>();
  readonly #runtime: PhaseRuntime;
  #stop: Stop | undefined;
  #writes: StoreWrites | undefined;
  #context: Context | undefined;
  #isOpen = true;
  readonly #isNested: boolean;

  /** If `writes` is given, the new phase is nested in the phase that owns them. */
  constructor(runtime: PhaseRuntime, scope: PhaseScope, writes?: StoreWrites) {
    scope.life.check();
    this.#runtime = runtime;
    this.scope = scope;
    this.#writes = writes;
    this.#isNested = writes !== undefined;
    scope.phases?.add(this);
  }

  get user(): User {
    return this.scope.user ?? { id: this.#runtime.host.owner };
  }

  /** Set once `context.stop` has been called, here or earlier in the turn. */
  get stop(): Stop | undefined {
    return this.#stop ?? this.scope.stop;
  }

  get writes(): StoreWrites {
    this.#writes ??= new StoreWrites(this.#runtime.stores, this.scope.phases !== undefined);
    return this.#writes;
  }

  /** Calls a user's function, and waits for it until its deadline or the turn's end. Errors call it `name`. */
  run<T>(name: string, work: (context: Context) => MaybePromise<T>): Promise<T> {
    return this.runWithoutContext(name, () => {
      if (this.#writes && !this.#isNested) this.#writes.run++;
      this.#context ??= this.#createContext(this.scope.life);
      return work(this.#context);
    });
  }

  /** Like `run`, for user code that takes no context, such as a schema. */
  async runWithoutContext<T>(name: string, work: () => MaybePromise<T>): Promise<T> {
    const { life, deadlines = ["hookTimeoutMs"] } = this.scope;
    const { limits } = this.#runtime;
    life.check();
    let result = work();
    if (isThenable(result)) {
      const limit = deadlines.reduce((shortest, other) => (limits[other] < limits[shortest] ? other : shortest));
      const timeoutMs = limits[limit];
      const error = (): Error =>
        new TurnlogError("timeout", `${name} did not finish within ${describeLimit(limit, timeoutMs)}.`);
      result = await life.race(result, { timeoutMs, error });
    }
    life.check();
    return result;
  }

  /** Like `run`, but the function has its own `life`. If that or the deadline ends it, this returns undefined. */
  async runApart<T>(
    timeoutMs: number,
    work: (context: Context) => Promise<T>,
    life: Lifetime = new Lifetime(this.scope.life),
  ): Promise<T | undefined> {
    const error = (): Error => {
      const timedOut = new DOMException(`It did not finish within ${describeDuration(timeoutMs)}.`, "TimeoutError");
      life.end(timedOut);
      return timedOut;
    };
    if (this.#writes) this.#writes.run++;
    try {
      life.check();
      return await life.race(work(this.#createContext(life)), { timeoutMs, error });
    } catch (thrown) {
      this.scope.life.check();
      if (!life.ended) throw thrown;
      return undefined;
    } finally {
      life.end();
    }
  }

  /**
   * Awaits a hook's handlers in order, and returns the payload as they left it. When a handler returns an object, `take`
   * merges that into the payload for the next handler, or returns "last" to skip the rest. Handlers in `called` are skipped.
   */
  async hook<Id extends HookId>(
    id: Id,
    fields: HookPayloads[Id],
    take?: (returned: HookResults[Id], payload: HookPayloads[Id]) => unknown,
    called?: Set<unknown>,
  ): Promise<HookPayloads[Id]> {
    const handlers = this.#runtime.agent.hooks.of(id);
    if (!handlers?.size) return fields;
    const payload = { ...fields };
    for (const entry of [...handlers]) {
      if (!handlers.has(entry) || called?.has(entry)) continue;
      const returned = await this.run(`The hook ${HOOK_METHODS[id]} (${id})`, (context) => {
        called?.add(entry);
        return entry.handler(Object.assign(payload, { context }));
      });
      if (typeof returned === "object" && returned !== null && take?.(returned, payload) === "last") break;
    }
    return payload;
  }

  /**
   * Appends `outcome` with all that the phase did, as events of `turn`. On a `StoreConflict` nothing is appended, and
   * the phase stays open without its writes. `strict` is for a phase that can simply run again.
   */
  finish(outcome: readonly NewEvent[], turn: string | undefined, strict?: boolean): void {
    const { log } = this.#runtime;
    const writes = this.#writes?.take(strict) ?? [];
    if (outcome.length === 0) for (const write of writes) write.alone = true;
    for (const { queued } of this.scheduled.values()) queued.toolCallId = callIdOf(outcome);
    const scheduled = [...this.scheduled].flatMap(([id, { events }]) => (log.find(turnKey(id)) ? [] : events));
    log.append([...outcome, ...scheduled, ...writes], turn);
    this.discard();
    if (this.#stop) this.scope.requestStop?.(this.#stop);
  }

  /** Ends the phase as if it had never run. */
  discard(): void {
    this.#isOpen = false;
    this.#writes?.discard();
    this.scope.phases?.delete(this);
  }

  assertOpen(): void {
    if (this.#isOpen && !this.scope.life.ended) return;
    throw new DOMException(
      "This context's phase has ended: write from the hook or tool call that was given it, before it returns.",
      "AbortError",
    );
  }

  #createContext(own: Lifetime): PhaseContext {
    const { scope } = this;
    const runtime = this.#runtime;
    const { state } = runtime.log;
    const stopWith = (detail: string | undefined): Stop => ({ detail: detail === undefined ? detail : `${detail}` });
    return {
      [RUNTIME]: () => runtime,
      user: clone(this.user),
      owner: runtime.host.owner,
      conversationId: runtime.host.conversationId,
      get turn() {
        return { id: scope.id, message: clone(scope.message), body: clone(scope.body), step: scope.step };
      },
      get messages() {
        return clone(messagesOf(state.window));
      },
      get usage() {
        return { ...usageSoFar(state) };
      },
      get budget() {
        return state.window.counted?.budget ?? Infinity;
      },
      *history(fromSeq = Infinity) {
        // Only reading backwards from the end shows which events a rewind has hidden.
        for (const { seq, desc } of visibleEventsBefore(runtime.log, state.seq)) {
          const message = seq <= fromSeq && wholeMessage(desc);
          if (message) yield { seq, message };
        }
      },
      *files() {
        const seen = new Set<string>();
        for (const { desc } of visibleEventsBefore(runtime.log, state.seq)) {
          if (desc.type !== "UserMessage" && desc.type !== "PostToolCall") continue;
          for (const file of desc.attachments?.toReversed() ?? []) {
            if (!seen.has(file.url)) yield { ...file };
            seen.add(file.url);
          }
        }
      },
      readFile: (file, { converted } = {}) => {
        const url = converted ? runtime.files.conversionOf(file.url) : undefined;
        return runtime.files.read(url ? { url } : file);
      },
      get signal() {
        return own.signal;
      },
      getStore: (store) => this.writes.handle(store, () => this.assertOpen()),
      stop: (detail) => {
        // A context that was kept from an earlier phase can still stop its turn.
        if (this.#isOpen) this.#stop ??= stopWith(detail);
        else scope.requestStop?.(stopWith(detail));
      },
      stopSync: (detail) => {
        const interrupt = new Interrupt({ reason: "stopped", ...stopWith(detail) });
        scope.life.end(interrupt);
        throw interrupt;
      },
      complete: async (model, request, kind) =>
        runtime.complete(
          this,
          own.signal,
          model,
          { ...request, messages: request.messages.map(withoutHiddenFiles) },
          kind,
        ),
      schedule: (message) => runtime.schedule(message, this),
      defer: (cleanUp) => void scope.life.onEnd(() => void runtime.background("defer", cleanUp)),
    };
  }
}

/** If `outcome` is that of a tool's handler, the id of its call or, for a nested call, of the call around it. */
function callIdOf(outcome: readonly NewEvent[]): string | undefined {
  for (const event of outcome) {
    const desc = "desc" in event ? event.desc : event;
    if (desc.type === "PostToolCall") return desc.parent ?? desc.toolCall.id;
    if (desc.type === "ToolCallSuspended") return desc.parent ?? desc.toolCallId;
  }
  return undefined;
}
