import { inTime, isThenable, type MaybePromise, within } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import { clone, digest } from "../common/json.ts";
import { AGENT_LIMITS, type AgentLimits, CUT_SHORT_GRACE_MS } from "../common/limits.ts";
import type { Context } from "../definition/context.ts";
import type { Definition } from "../definition/definition.ts";
import { compileSchema } from "../definition/schema.ts";
import { FileInput, type MessageLike, parsePart } from "../events/inputs.ts";
import type { Desc, EventDesc, Stop, StoredEvent } from "../events/schema.ts";
import type { Attachment, NewFile, User } from "../events/values.ts";
import { type Agenda, agendaOf, type Due, dueList } from "../log/due.ts";
import { turnKey } from "../log/journal.ts";
import { Log, type NewEvent, type Placed, placed } from "../log/log.ts";
import { agentNameOf, exists, type Queued, type TurnState } from "../log/state.ts";
import type { Completion } from "../models/request.ts";
import type { FileCopy } from "./commands.ts";
import { cutOff, expire } from "./erasure.ts";
import { Files } from "./files.ts";
import type { Host } from "./host.ts";
import { Inbox, unqueued } from "./inbox.ts";
import { expired, givenUp, turnOfJob } from "./jobs.ts";
import { schedule } from "./message.ts";
import { completeFor } from "./meter.ts";
import { isChildId } from "./news.ts";
import { Outbox } from "./outbox.ts";
import type { Phase } from "./phase.ts";
import { nextRun } from "./series.ts";
import { Stores } from "./stores.ts";
import { runTurn } from "./turn/loop.ts";
import { Turn, type TurnHome } from "./turn/turn.ts";
import { watches } from "./watches.ts";

/** How long a fork may take for one page or file, and an erasure waits for the hooks and children that it sets off. */
const COPY_PATIENCE_MS = 30_000;
const INHERIT_PATIENCE_MS = 5_000;

/** One conversation while it is awake: its log, its agent once that is needed, and whatever work the log says is due. */
export class Conversation implements TurnHome {
  readonly host: Host;
  readonly log: Log;
  readonly stores: Stores;
  readonly files: Files;
  readonly inbox: Inbox;
  readonly liveRequests = new Set<string>();
  lateHooks: Promise<void> | undefined;
  /** When the latest part of a fork came. */
  copiedAt = 0;
  #agent: Definition | undefined;
  #loading: Promise<Definition> | undefined;
  #turn: Turn | undefined;
  /** The turn that was last seen asleep. Taking it up is no restart. */
  #sleeper: TurnState | undefined;
  readonly #outbox = new Outbox(this);
  #isExpiring = false;
  #isInheriting = false;
  /** The minute of the activity that the owner's list has been told of. */
  #listedMinute: number;
  #cacheKey: Promise<string> | undefined;

  /** Reads the snapshot and the commits after it. It writes nothing and runs nothing. */
  constructor(host: Host) {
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
          this.#relist();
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
      host.conversationId,
      host.state,
    );
    this.files = new Files(this.log, host.files, () => this.limits);
    this.stores = new Stores(this.log, () => this.#agent);
    this.inbox = new Inbox(this);
    const { turn, activeAt } = this.log.state;
    this.#sleeper = turn?.asleep ? turn : undefined;
    this.#listedMinute = minuteOf(activeAt);
  }

  get agenda(): Agenda {
    return agendaOf(this.log.state, Date.now());
  }

  /** Whether anything is being done, or is about to be. */
  get isBusy(): boolean {
    return (
      this.agenda.busy || !this.inbox.isEmpty || this.#outbox.underWay(true).length > 0 || this.log.stagedChars > 0
    );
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
        if (this.#turn?.state !== due.turn) this.#run(this.turnOf(due.turn));
        return;
      case "message":
        this.#takeUp(due.message);
        return;
      case "continuation":
        this.goOn(crypto.randomUUID());
        return;
      case "series":
        log.append(nextRun(state, due.message));
        return;
      case "deadline":
        log.append([givenUp(due.job, "timeout")], turnOfJob(state, due.job));
        return;
      case "expiry":
        log.append([expired(due.pending)]);
        return;
      case "request":
        log.append(this.liveRequests.has(due.request.requestId) ? [] : [cutOff(due.request)]);
        return;
      case "delivery":
        this.#outbox.start(due.delivery);
        return;
      case "retention":
        if (this.#isExpiring) return;
        this.#isExpiring = true;
        void this.detach("retention", () => expire(this).finally(() => (this.#isExpiring = false)));
        return;
      case "remnant":
        // Somebody may have begun to use the name again.
        if (this.inbox.isEmpty && !this.isBeingCopied && !this.#isInheriting)
          void this.detach("erase", () => this.discard());
    }
  }

  /** Starts the turn that goes on from the one that waited. */
  goOn(id: string, { body, ...start }: Start & Pick<Queued, "body"> = {}): void {
    const { waiting } = this.log.state;
    this.start(id, { trigger: "answers", continues: waiting?.id, user: waiting?.user, body }, start);
  }

  get isBeingCopied(): boolean {
    return this.log.state.copying !== undefined && Date.now() < this.copiedAt + COPY_PATIENCE_MS;
  }

  /** Deletes a log that is no conversation: what an erasure or an unfinished fork has left. */
  discard(): Promise<void> {
    this.close(new TurnlogError("unavailable", "The conversation was being erased. Send the request again."));
    return this.host.erase([]);
  }

  /** Takes on what the erased conversation of this name still owed. It resolves when that is done, or has had its time. */
  async inherit(remnant: EventDesc[]): Promise<void> {
    if (remnant.length === 0) return;
    const { log } = this;
    const deadline = Date.now() + INHERIT_PATIENCE_MS;
    this.#isInheriting = true;
    log.append(remnant);
    this.advance();
    await log.commit();
    while (this.#outbox.underWay(true).length > 0 && Date.now() < deadline)
      await within<unknown>(Promise.all(this.#outbox.underWay(true)), deadline - Date.now(), () => {});
    this.#isInheriting = false;
    if (!log.life.ended && log.state.erased && log.state.outbox.length === 0 && this.inbox.isEmpty)
      await this.discard();
  }

  assertWritable(): void {
    if (isChildId(this.host.conversationId))
      throw new TurnlogError(
        "forbidden",
        "This is a sub-agent's conversation: answer, cancel or erase it through its parent.",
      );
  }

  /** The one way that a turn begins. */
  start(id: string, opening: Omit<Desc<"PreConversation">, "type">, start: Start = {}): void {
    const { log } = this;
    const { before = [], phase, message, stop = phase?.stop } = start;
    const first = before.map(placed);
    const last: Placed[] = [...(message ? [{ desc: message }] : []), { desc: { type: "PreConversation", ...opening } }];
    if (stop) last.push({ desc: { type: "StopRequested", ...stop } });
    // The id of a queued message is stored already.
    if (opening.trigger !== "message") Object.assign(first[0] ?? last[0] ?? {}, { key: turnKey(id) });
    if (phase) phase.finish(first, id);
    else log.append(first, id);
    log.append(last, id);
    if (log.state.turn) this.#run(new Turn(this, log.state.turn));
  }

  /** The running turn. For one that a restart interrupted, this counts the restart and sets nothing going. */
  turnOf(state: TurnState): Turn {
    if (this.#turn?.state === state) return this.#turn;
    this.#turn = new Turn(this, state);
    if (this.#sleeper !== state) this.#turn.countRestart();
    this.#sleeper = undefined;
    return this.#turn;
  }

  /** Resolves when the hooks that follow a turn's end have run, or have had a moment to. */
  async settled(): Promise<void> {
    const hooks = this.#outbox.underWay();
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
      this.copiedAt = Date.now();
      await this.files.copy(copy.fileId, file);
      return { mediaType: file.mediaType, url: this.log.filesPath + copy.fileId };
    }
    const { mediaType, name } = parsePart(FileInput, { mediaType: file.mediaType, name: file.name });
    this.assertWritable();
    const agent = await this.loadAgent();
    await this.register();
    const stored = await this.files.add({ ...file, mediaType, name }, user);
    this.log.append(watches(this.log.state, agent));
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

  #takeUp(message: Queued): void {
    const { turn, queue } = this.log.state;
    if (turn) return;
    const { messageId: id, user, stop, seq, at, digest, series, job, body } = message;
    const notices = queue.filter((queued) => queued.kind === "diagnostics" && queued.seq < seq);
    const before = [...notices, message].flatMap((queued) => unqueued(queued, id));
    this.start(
      id,
      { trigger: "message", user, digest: at === undefined ? undefined : digest, series, body, byJob: job && true },
      { before, stop },
    );
  }

  #run(turn: Turn): void {
    this.#turn = turn;
    void this.detach("turn", async () => {
      await runTurn(turn);
      if (this.#turn === turn) this.#turn = undefined;
      this.advance();
      // After a cancel the provider's connection closes first, and the commit follows when the event loop turns.
      // So does the next turn's request leave first.
      if (turn.ending?.reason !== "cancelled" && !this.log.state.turn) void this.log.commit();
    });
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

  /** The order of the owner's list is worth no row of the log, so a failure is only reported. */
  #relist(): void {
    const { activeAt: updated, lineage, copying } = this.log.state;
    const [before, minute] = [this.#listedMinute, minuteOf(updated)];
    if (before === minute) return;
    this.#listedMinute = minute;
    const { relist } = this.host;
    if (relist && before > 0 && !lineage && !copying) void this.detach("index", () => relist({ updated }));
  }

  #appended(event: StoredEvent): void {
    const { seq, turn, desc } = event;
    this.host.appended?.(event);
    if (this.log.state.copying) return;
    if (desc.type === "TurnSlept") [this.#sleeper, this.#turn] = [this.log.state.turn, undefined];
    if (desc.type === "Failed") this.report("turn_failed", { turn, seq, ...desc.error, cause: desc.cause });
    if (desc.type !== "StoreChanged") return;
    this.stores.remember(desc, seq);
    for (const listener of this.stores.listeners.get(desc.name) ?? [])
      void this.background("onChange", () => listener(clone(desc.value)));
  }
}

function minuteOf(time: number): number {
  return Math.floor(time / 60_000);
}

interface Start {
  /** What leads up to the turn, and the phase of the arrival that asked for it. */
  before?: NewEvent[];
  phase?: Phase;
  /** An edited message. It follows the phase's writes, so that going back to it keeps them. */
  message?: Desc<"UserMessage">;
  /** The turn calls no model. */
  stop?: Stop;
}
