// The one place where a user's code runs.

import { isThenable, type MaybePromise } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { clone } from "../common/json.ts";
import { Lifetime } from "../common/lifetime.ts";
import type { AgentLimits } from "../common/limits.ts";
import type { Context, UserMessage } from "../definition/context.ts";
import type { Definition } from "../definition/definition.ts";
import { HOOK_METHODS, type HookId, type HookPayloads, type HookResults } from "../definition/hooks.ts";
import type { MessageLike } from "../events/inputs.ts";
import type { Desc, Stop } from "../events/schema.ts";
import type { Payload, User } from "../events/values.ts";
import { uncutMessage } from "../log/entry.ts";
import { turnKey } from "../log/journal.ts";
import type { Log, NewEvent, Placed } from "../log/log.ts";
import { visibleEventsBefore } from "../log/read.ts";
import { usageSoFar } from "../log/state.ts";
import { messagesOf } from "../log/window.ts";
import type { Completion } from "../models/request.ts";
import { Interrupt } from "./ending.ts";
import type { Files } from "./files.ts";
import type { Host } from "./host.ts";
import { type Stores, StoreWrites } from "./stores.ts";

/** What turns and phases need of the conversation that they run in. */
export interface Home {
  readonly host: Host;
  readonly log: Log;
  readonly stores: Stores;
  readonly files: Files;
  /** The ids of the requests that user code has under way. */
  readonly liveRequests: Set<string>;
  /** For code that runs after `loadAgent`. */
  readonly agent: Definition;
  readonly limits: AgentLimits;
  loadAgent(): Promise<Definition>;
  /** Takes in a message that `phase` schedules, for it to store. */
  schedule(message: MessageLike, phase: Phase): Promise<{ turn: string }>;
  complete(phase: Phase, signal: AbortSignal, ...request: Parameters<Context["complete"]>): Promise<Completion>;
  /** What may be the conversation's first event or first message must not be written before this resolves. */
  register(firstMessage?: string): Promise<void> | undefined;
  /** Runs user code that nothing waits for, never on the caller's stack. A failure becomes a log line. */
  background(name: string, work: () => unknown): Promise<void>;
  /** Keeps the host alive for work that no request waits for. A failure becomes a log line. */
  detach(name: string, work: () => Promise<unknown>): Promise<void>;
  /** Starts whatever is due. It is safe to call at any time. */
  advance(): void;
  /** Writes a log line that names the conversation. */
  report(event: string, fields: Record<string, unknown>): void;
}

/** The turn that a phase works for. It may be running, on its way in, or over. */
export interface Purpose {
  readonly id: string;
  readonly user: User | undefined;
  readonly step: number;
  readonly message: UserMessage | undefined;
  readonly body?: Payload["meta"];
  /** Gives the context its signal, and its end is when what was deferred runs. */
  readonly life: Lifetime;
  /** The limits on each of its functions, of which the shortest holds. Default: `hookTimeoutMs`. */
  readonly deadlines?: readonly Extract<keyof AgentLimits, `${string}TimeoutMs`>[];
  /** It takes in a message or an answer, whose turn has not begun. */
  readonly isArrival?: boolean;
  /** Only a running turn has these. */
  readonly phases?: Set<Phase>;
  readonly stop?: Stop;
  requestStop?(stop: Stop): void;
}

/**
 * The unit that runs again as a whole after a restart: a message's arrival, a model call, one tool call, a later hook.
 * What user code does through its context is held back, and appended in one batch with the phase's outcome.
 */
export class Phase {
  readonly purpose: Purpose;
  /** The events of the messages that it has scheduled, by id. */
  readonly scheduled = new Map<string, { queued: Desc<"MessageQueued">; events: Placed[] }>();
  /** Closes each request to a model that its code has under way. */
  readonly requests = new Set<() => void>();
  readonly #home: Home;
  #stop: Stop | undefined;
  #writes: StoreWrites | undefined;
  #context: Context | undefined;
  #isOpen = true;
  readonly #isNested: boolean;

  /** With `writes`, it is part of the phase that has those. */
  constructor(home: Home, purpose: Purpose, writes?: StoreWrites) {
    purpose.life.check();
    this.#home = home;
    this.purpose = purpose;
    this.#writes = writes;
    this.#isNested = writes !== undefined;
    purpose.phases?.add(this);
  }

  get user(): User {
    return this.purpose.user ?? { id: this.#home.host.owner };
  }

  /** Set once `context.stop` has been called, here or earlier in the turn. */
  get stop(): Stop | undefined {
    return this.#stop ?? this.purpose.stop;
  }

  get writes(): StoreWrites {
    this.#writes ??= new StoreWrites(this.#home.stores, this.purpose.phases !== undefined);
    return this.#writes;
  }

  /** Calls a user's function, and waits for it until its deadline or the turn's end. `name` stands for it in errors. */
  async run<T>(name: string, work: (context: Context) => MaybePromise<T>): Promise<T> {
    const { life, deadlines = ["hookTimeoutMs"] } = this.purpose;
    const { limits } = this.#home;
    life.check();
    if (this.#writes && !this.#isNested) this.#writes.run++;
    this.#context ??= this.#createContext(life);
    let result = work(this.#context);
    if (isThenable(result)) {
      const limit = deadlines.reduce((shortest, other) => (limits[other] < limits[shortest] ? other : shortest));
      const timeoutMs = limits[limit];
      const error = (): Error =>
        new TurnlogError("timeout", `${name} did not finish within ${limit} (${timeoutMs} ms).`);
      result = await life.race(result, { timeoutMs, error });
    }
    life.check();
    return result;
  }

  /** The same for a function that the turn outlives: it has a signal of its own, and gives nothing at its deadline. */
  async runApart<T>(timeoutMs: number, work: (context: Context) => Promise<T>): Promise<T | undefined> {
    const life = new Lifetime(this.purpose.life);
    const error = (): Error => {
      const timedOut = new DOMException(`It did not finish within ${timeoutMs} ms.`, "TimeoutError");
      life.end(timedOut);
      return timedOut;
    };
    if (this.#writes) this.#writes.run++;
    try {
      life.check();
      return await life.race(work(this.#createContext(life)), { timeoutMs, error });
    } catch (thrown) {
      this.purpose.life.check();
      if (!life.ended) throw thrown;
      return undefined;
    } finally {
      life.end();
    }
  }

  /**
   * Awaits a hook's handlers in order, and gives the payload as they left it. `take` folds an object that one returns
   * into the payload, for the next to see; by returning "last" it spares the rest. Those in `called` are spared too.
   */
  async hook<Id extends HookId>(
    id: Id,
    fields: HookPayloads[Id],
    take?: (returned: HookResults[Id], payload: HookPayloads[Id]) => unknown,
    called?: Set<unknown>,
  ): Promise<HookPayloads[Id]> {
    const handlers = this.#home.agent.hooks.of(id);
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
   * Appends `outcome` with all that the phase did, as events of `turn`. On a `StoreConflict` it appends nothing, and
   * stays open without its writes. `strict` is for a phase that can simply run again.
   */
  finish(outcome: readonly NewEvent[], turn: string | undefined, strict?: boolean): void {
    const { log } = this.#home;
    const writes = this.#writes?.take(strict) ?? [];
    if (outcome.length === 0) for (const write of writes) write.alone = true;
    const scheduled = [...this.scheduled].flatMap(([id, { events }]) => (log.find(turnKey(id)) ? [] : events));
    log.append([...outcome, ...scheduled, ...writes], turn);
    this.discard();
    if (this.#stop) this.purpose.requestStop?.(this.#stop);
  }

  /** Ends the phase as if it had never run. */
  discard(): void {
    this.#isOpen = false;
    this.#writes?.discard();
    this.purpose.phases?.delete(this);
  }

  assertOpen(): void {
    if (this.#isOpen && !this.purpose.life.ended) return;
    throw new DOMException(
      "This context's phase has ended: write from the hook or tool call that was given it, before it returns.",
      "AbortError",
    );
  }

  #createContext(own: Lifetime): Context {
    const { purpose } = this;
    const home = this.#home;
    const { state } = home.log;
    const stopWith = (detail: string | undefined): Stop => ({ detail: detail === undefined ? detail : `${detail}` });
    return {
      user: clone(this.user),
      owner: home.host.owner,
      conversationId: home.host.conversationId,
      get turn() {
        return { id: purpose.id, message: clone(purpose.message), body: clone(purpose.body), step: purpose.step };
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
        // Only the way from the end shows what a rewind has hidden.
        for (const { seq, desc } of visibleEventsBefore(home.log, state.seq)) {
          const message = seq <= fromSeq && uncutMessage(desc);
          if (message) yield { seq, message };
        }
      },
      readFile: (file) => home.files.read(file),
      get signal() {
        return own.signal;
      },
      getStore: (store) => this.writes.handle(store, () => this.assertOpen()),
      stop: (detail) => {
        // A context that was kept from an earlier phase can still stop its turn.
        if (this.#isOpen) this.#stop ??= stopWith(detail);
        else purpose.requestStop?.(stopWith(detail));
      },
      stopSync: (detail) => {
        const interrupt = new Interrupt({ reason: "stopped", ...stopWith(detail) });
        purpose.life.end(interrupt);
        throw interrupt;
      },
      complete: (...request) => home.complete(this, own.signal, ...request),
      schedule: (message) => home.schedule(message, this),
      defer: (cleanUp) => void purpose.life.onEnd(() => void home.background("defer", cleanUp)),
    };
  }
}
