import { inTime, isThenable, type MaybePromise, within } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import { clone, digest } from "../common/json.ts";
import { AGENT_LIMITS, type AgentLimits, CUT_SHORT_GRACE_MS } from "../common/limits.ts";
import { nextRun } from "../features/cron/series.ts";
import { Files } from "../features/files/files.ts";
import { isChildId } from "../features/sub-agents/status.ts";
import type { Completion } from "../models/request.ts";
import { agentConfigEvents } from "./agent-config.ts";
import { abandonedJobEvent, expired, turnOfJob } from "./calls/jobs.ts";
import type { FileCopy } from "./commands/command.ts";
import type { Context } from "./definition/context.ts";
import type { Definition } from "./definition/definition.ts";
import { compileSchema } from "./definition/schema.ts";
import { Eraser } from "./erasure.ts";
import { FileInput, type MessageLike } from "./events/inputs.ts";
import { parsePart } from "./events/parse.ts";
import type { StoredEvent } from "./events/schema.ts";
import type { Attachment, NewFile, User } from "./events/values.ts";
import type { Features } from "./feature.ts";
import type { Host } from "./host.ts";
import { Inbox } from "./inbox/inbox.ts";
import { schedule } from "./inbox/schedule.ts";
import { type Agenda, agendaOf, type Due, dueList } from "./log/due.ts";
import { Log } from "./log/log.ts";
import { agentNameOf, exists } from "./log/state.ts";
import { completeFor, cutOff } from "./model-request.ts";
import { Outbox } from "./outbox/outbox.ts";
import type { Phase } from "./phase/phase.ts";
import { Stores } from "./phase/stores.ts";
import type { TurnRuntime } from "./turn/turn.ts";
import { Turns } from "./turn/turns.ts";

/** One conversation while it is awake: its log, its agent once that is needed, and whatever work the log says is due. */
export class Conversation implements TurnRuntime {
  readonly host: Host;
  readonly features: Features<Conversation>;
  readonly log: Log;
  readonly stores: Stores;
  readonly files: Files;
  readonly inbox: Inbox;
  readonly turns: Turns;
  readonly eraser: Eraser = new Eraser(this);
  readonly liveRequests = new Set<string>();
  lateHooks: Promise<void> | undefined;
  #agent: Definition | undefined;
  #loading: Promise<Definition> | undefined;
  readonly outbox: Outbox;
  #cacheKey: Promise<string> | undefined;

  /** Reads the snapshot and the commits after it. It writes nothing and runs nothing. */
  constructor(host: Host, features: Features<Conversation>) {
    this.features = features;
    this.outbox = new Outbox(this, features.effects);
    this.host = host;
    this.log = new Log(
      host.journal,
      {
        appended: (event) => this.#appended(event),
        committed: (wroteSnapshot) => {
          const { agenda } = this;
          host.committed(agenda, wroteSnapshot);
          // Something may have fallen due since the last look, and the agenda no longer names its time.
          const { turn, outbox, jobs } = this.log.state;
          if (agenda.busy && (!turn || outbox.length + jobs.length > 0)) queueMicrotask(() => this.advance());
        },
        broke: (error) => {
          this.report("storage_failed", { cause: describeCause(error) });
          this.close(
            error instanceof TurnlogError
              ? error
              : new TurnlogError("unavailable", "The conversation's storage failed. Send the request again."),
          );
        },
      },
      { conversationId: host.conversationId, reducers: features.reducers, folded: host.state },
    );
    this.files = new Files(this.log, host.files, () => this.limits);
    this.stores = new Stores(this.log, () => this.#agent);
    this.inbox = new Inbox(this);
    this.turns = new Turns(this);
  }

  get agenda(): Agenda {
    return agendaOf(this.log.state, Date.now());
  }

  /** Whether anything is being done, or is about to be. */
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

  get cacheKey(): Promise<string> {
    this.#cacheKey ??= digest([this.host.owner, this.host.conversationId, this.log.state.mark]);
    return this.#cacheKey;
  }

  get limits(): AgentLimits {
    return this.#agent?.limits ?? AGENT_LIMITS;
  }

  loadAgent(): Promise<Definition> {
    const timeoutMs = AGENT_LIMITS.admissionTimeoutMs;
    const error = (): Error => new TurnlogError("timeout", `createAgent did not finish within ${timeoutMs} ms.`);
    const load = async (): Promise<Definition> => {
      const name = agentNameOf(this.log.state);
      if (name === undefined && isChildId(this.host.conversationId))
        throw new TurnlogError("not_found", "There is no such sub-agent.");
      return this.adopt(await this.log.life.race(this.host.loadAgent(name), { timeoutMs, error }));
    };
    this.#loading ??= load().catch((thrown: unknown) => {
      this.#loading = undefined;
      throw thrown;
    });
    return this.#loading;
  }

  /** Takes `agent` as the conversation's, and passes it the events from now on. */
  adopt(agent: Definition): Definition {
    if (this.#agent) return this.#agent;
    this.#agent = agent;
    const output = this.log.state.lineage?.output;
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

  /** Await it before showing stores or events: only the agent knows which are public. If it is broken, none is. */
  async loadStores(): Promise<void> {
    if (this.#agent || Object.keys(this.log.state.stores).length === 0) return;
    await this.loadAgent().catch((error: unknown) => {
      this.log.life.check();
      this.report("stores_withheld", { cause: describeCause(error) });
    });
  }

  advance(): void {
    const { state, life } = this.log;
    for (let seq = -1; seq !== state.seq; ) {
      seq = state.seq;
      const now = Date.now();
      // Once anything is appended, the list is out of date.
      for (const due of dueList(state)) if (due.at <= now && !life.ended && seq === state.seq) this.#begin(due);
    }
  }

  #begin(due: Due): void {
    const { log } = this;
    const { state } = log;
    switch (due.kind) {
      case "turn":
        this.turns.resume(due.turn);
        return;
      case "message":
        this.turns.startFromQueue(due.message);
        return;
      case "continuation":
        this.turns.continueWaiting(crypto.randomUUID());
        return;
      case "series":
        log.append(nextRun(state, due.message));
        return;
      case "deadline":
        log.append([abandonedJobEvent(due.job, "timeout")], turnOfJob(state, due.job));
        return;
      case "expiry":
        log.append([expired(due.pending)]);
        return;
      case "request":
        log.append(this.liveRequests.has(due.request.requestId) ? [] : [cutOff(due.request)]);
        return;
      case "delivery":
        this.outbox.start(due.delivery);
        return;
      case "retention":
      case "remnant":
        this.eraser.begin(due.kind);
    }
  }

  assertWritable(): void {
    if (isChildId(this.host.conversationId))
      throw new TurnlogError(
        "forbidden",
        "A sub-agent's conversation can only be read. Answer, cancel, fork or erase its parent.",
      );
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

  /** Stores a file for a message to come or, with `copy`, for the fork that is being made. */
  async upload(file: NewFile, user: User = { id: this.host.owner }, copy?: FileCopy): Promise<Attachment> {
    if (copy) {
      if (copy.fork !== this.log.state.copying)
        throw new TurnlogError("conflict", "The fork was interrupted. Ask for it again.");
      this.eraser.copiedAt = Date.now();
      await this.files.copy(copy.fileId, file);
      return { mediaType: file.mediaType, url: this.log.filesPath + copy.fileId };
    }
    const { mediaType, name } = parsePart(FileInput, { mediaType: file.mediaType, name: file.name });
    this.assertWritable();
    const agent = await this.loadAgent();
    await this.register();
    const stored = await this.files.add({ ...file, mediaType, name }, user);
    this.log.append(agentConfigEvents(this.log.state, agent));
    await this.log.durable();
    return stored;
  }

  report(event: string, fields: Record<string, unknown>): void {
    (this.host.report ?? report)(event, {
      owner: this.host.owner,
      conversationId: this.host.conversationId,
      ...fields,
    });
  }

  register(firstMessage = ""): Promise<void> | undefined {
    const { hasMessage, lineage } = this.log.state;
    this.log.life.check();
    const isNew = !exists(this.log.state) || (!hasMessage && firstMessage !== "");
    return isNew && !lineage ? this.host.register?.(firstMessage) : undefined;
  }

  /** Stops everything without storing anything, as a crash would. */
  close(reason: Error): void {
    this.log.close(reason);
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

  #appended(event: StoredEvent): void {
    const { seq, turn, desc } = event;
    this.host.appended?.(event);
    if (this.log.state.copying) return;
    if (desc.type === "TurnSlept") this.turns.slept();
    if (desc.type === "Failed") this.report("turn_failed", { turn, seq, ...desc.error, cause: desc.cause });
    if (desc.type !== "StoreChanged") return;
    this.stores.remember(desc, seq);
    for (const listener of this.stores.listeners.get(desc.name) ?? [])
      void this.background("onChange", () => listener(clone(desc.value)));
  }
}
