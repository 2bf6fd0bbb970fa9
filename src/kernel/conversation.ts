import { describeDuration } from "../common/amounts.ts";
import { inTime, isThenable, type MaybePromise, within } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import { clone, digest } from "../common/json.ts";
import { AGENT_LIMITS, type AgentLimits, CUT_SHORT_GRACE_MS } from "../common/limits.ts";
import type { Completion } from "../models/request.ts";
import type { Context } from "./definition/context.ts";
import type { Definition } from "./definition/definition.ts";
import { compileSchema } from "./definition/schema.ts";
import { agendaOf, type Due, kernelDueList } from "./due.ts";
import { Eraser } from "./erasure.ts";
import type { MessageLike } from "./events/inputs.ts";
import type { StoredEvent } from "./events/schema.ts";
import type { Files } from "./files.ts";
import type { Agenda, Host } from "./host.ts";
import { Inbox } from "./inbox/inbox.ts";
import { schedule } from "./inbox/schedule.ts";
import { Log, type NewEvent } from "./log/log.ts";
import { agentNameOf } from "./log/state.ts";
import { completeFor } from "./model-request.ts";
import { Outbox } from "./outbox/outbox.ts";
import type { Phase } from "./phase/phase.ts";
import { Stores } from "./phase/stores.ts";
import { Registration } from "./registration.ts";
import type { GuardedAction, Runtime } from "./runtime.ts";
import type { TurnRuntime } from "./turn/turn.ts";
import { Turns } from "./turn/turns.ts";

/** One conversation while it is in memory: its log, its agent once that is needed, and the work that the log says is due. */
export class Conversation implements TurnRuntime {
  readonly host: Host;
  readonly features: Runtime["features"];
  readonly log: Log;
  readonly stores: Stores;
  readonly files: Files;
  readonly registration: Registration;
  readonly turns: Turns;
  readonly inbox: Inbox = new Inbox(this);
  readonly outbox: Outbox = new Outbox(this);
  readonly eraser: Eraser = new Eraser(this);
  readonly liveRequests = new Set<string>();
  lateHooks: Promise<void> | undefined;
  #agent: Definition | undefined;
  #loading: Promise<Definition> | undefined;
  #cacheKey: Promise<string> | undefined;
  #isAppendingCopies = false;

  /** Reads the snapshot and the commits after it. It writes nothing and runs nothing. */
  constructor(host: Host, features: Runtime["features"]) {
    this.host = host;
    this.features = features;
    this.log = new Log(
      host.journal,
      {
        appended: (event) => this.#appended(event),
        committed: (wroteSnapshot) => this.#committed(wroteSnapshot),
        broke: (error) => this.#broke(error),
      },
      { conversationId: host.conversationId, reducers: features.reduce, folded: host.state },
    );
    this.stores = new Stores(this.log, () => this.#agent);
    this.files = features.createFiles(this);
    this.registration = new Registration(this.log, host);
    this.turns = new Turns(this);
  }

  get dueList(): Due[] {
    return this.features.due.reduce((list, addDue) => addDue(list, this), kernelDueList(this));
  }

  get agenda(): Agenda {
    return agendaOf(this.dueList, Date.now());
  }

  advance(): void {
    const { state, life } = this.log;
    for (let seq = -1; seq !== state.seq; ) {
      seq = state.seq;
      const now = Date.now();
      // Once anything is appended, the list is out of date and is made again.
      for (const due of this.dueList) if (due.at <= now && !life.ended && seq === state.seq) due.start();
    }
  }

  /** Whether any work is under way, or is about to start. */
  get isBusy(): boolean {
    return this.agenda.busy || !this.inbox.isEmpty || this.outbox.underWay(true).length > 0 || this.log.stagedChars > 0;
  }

  get agent(): Definition {
    if (!this.#agent) throw new Error("The agent is not loaded.");
    return this.#agent;
  }

  get loadedAgent(): Definition | undefined {
    return this.#agent;
  }

  get limits(): AgentLimits {
    return this.#agent?.limits ?? AGENT_LIMITS;
  }

  get cacheKey(): Promise<string> {
    this.#cacheKey ??= digest([this.host.owner, this.host.conversationId, this.log.state.mark]);
    return this.#cacheKey;
  }

  loadAgent(): Promise<Definition> {
    const timeoutMs = AGENT_LIMITS.admissionTimeoutMs;
    const error = (): Error =>
      new TurnlogError("timeout", `createAgent did not finish within ${describeDuration(timeoutMs)}.`);
    const load = async (): Promise<Definition> => {
      this.assertAllowed("loadAgent");
      const loading = this.host.loadAgent(agentNameOf(this.log.state));
      return this.adopt(await this.log.life.race(loading, { timeoutMs, error }));
    };
    this.#loading ??= load().catch((thrown: unknown) => {
      this.#loading = undefined;
      throw thrown;
    });
    return this.#loading;
  }

  /** Makes `agent` the conversation's agent, and passes it the events from now on. */
  adopt(agent: Definition): Definition {
    if (this.#agent) return this.#agent;
    this.#agent = agent;
    const output = this.log.state.agent?.output;
    if (output) agent.output ??= compileSchema(output, "`output`");
    this.inbox.trim();
    this.log.feed.subscribers.add({
      push(events) {
        if (agent.events.hasListeners) for (const event of events) agent.events.dispatch(clone(event));
      },
      close() {},
    });
    return agent;
  }

  assertAllowed(action: GuardedAction): void {
    for (const guard of this.features.guard) guard(this, action);
  }

  /** Await this before showing stores or events, because only the agent knows which stores are public. */
  async loadStores(): Promise<void> {
    if (this.#agent || Object.keys(this.log.state.stores).length === 0) return;
    // If the agent cannot be made, no store counts as public.
    await this.loadAgent().catch((error: unknown) => {
      this.log.life.check();
      this.report("stores_withheld", { cause: describeCause(error) });
    });
  }

  /** Resolves when the hooks that follow a turn's end have run, or have had a moment to. */
  async settled(): Promise<void> {
    const hooks = this.outbox.underWay();
    if (this.lateHooks || hooks.length > 0)
      await within<unknown>(Promise.all([this.lateHooks, ...hooks]), CUT_SHORT_GRACE_MS, () => {});
  }

  schedule(message: MessageLike, phase: Phase): Promise<{ turn: string }> {
    return schedule(this, this.inbox, message, phase);
  }

  complete(phase: Phase, signal: AbortSignal, ...request: Parameters<Context["complete"]>): Promise<Completion> {
    return completeFor(this, phase, signal, ...request);
  }

  background(name: string, work: () => unknown): Promise<void> {
    const run = (): MaybePromise<unknown> => {
      const returned = work();
      return isThenable(returned) && inTime(returned, this.limits.hookTimeoutMs, name);
    };
    return this.detach(name, () => Promise.resolve().then(run));
  }

  detach(hook: string, work: () => Promise<unknown>): Promise<void> {
    const done = work().then(
      () => {},
      (error: unknown) => {
        if (!this.log.life.ended) this.report("hook_failed", { hook, cause: describeCause(error) });
      },
    );
    this.host.waitUntil(done);
    return done;
  }

  report(event: string, fields: Record<string, unknown>): void {
    const { owner, conversationId } = this.host;
    (this.host.report ?? report)(event, { owner, conversationId, ...fields });
  }

  /** Appends events that happened in another log. They are folded, but no listener runs and nothing is reported. */
  appendCopies(batch: readonly NewEvent[]): void {
    this.#isAppendingCopies = true;
    try {
      this.log.append(batch);
    } finally {
      this.#isAppendingCopies = false;
    }
  }

  /** Stops everything without storing anything, as a crash would. */
  close(reason: Error): void {
    this.log.close(reason);
  }

  #appended(event: StoredEvent): void {
    const { seq, turn, desc } = event;
    this.host.appended?.(event);
    if (this.#isAppendingCopies) return;
    this.registration.appended(event);
    if (desc.type === "TurnSlept") this.turns.slept();
    if (desc.type === "Failed") this.report("turn_failed", { turn, seq, ...desc.error, cause: desc.cause });
    if (desc.type !== "StoreChanged") return;
    this.stores.remember(desc, seq);
    for (const listener of this.stores.listeners.get(desc.name) ?? [])
      void this.background("onChange", () => listener(clone(desc.value)));
  }

  #committed(wroteSnapshot: boolean): void {
    const { agenda } = this;
    this.host.committed(agenda, wroteSnapshot);
    // Work may have fallen due since `advance` last ran, and the agenda no longer gives the alarm a time for it.
    const { turn, outbox, jobs } = this.log.state;
    if (agenda.busy && (!turn || outbox.length + jobs.length > 0)) queueMicrotask(() => this.advance());
  }

  #broke(error: unknown): void {
    this.report("storage_failed", { cause: describeCause(error) });
    const retry = "The conversation's storage failed. Send the request again.";
    this.close(error instanceof TurnlogError ? error : new TurnlogError("unavailable", retry));
  }
}
