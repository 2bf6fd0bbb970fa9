import { inTime, isThenable, type MaybePromise, within } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import { clone, digest } from "../common/json.ts";
import { AGENT_LIMITS, type AgentLimits, CUT_SHORT_GRACE_MS } from "../common/limits.ts";
import type { Definition } from "../definition/definition.ts";
import { FileInput, type MessageLike, parsePart } from "../events/inputs.ts";
import type { Desc, Stop, StoredEvent } from "../events/schema.ts";
import type { Attachment, NewFile, User } from "../events/values.ts";
import { turnKey } from "../log/journal.ts";
import { Log, type NewEvent, type Placed, placed } from "../log/log.ts";
import { type Agenda, agendaOf, type Delivery, dueList, type Queued, type TurnState } from "../log/state.ts";
import { Files } from "./files.ts";
import type { Host } from "./host.ts";
import { Inbox, unqueued } from "./inbox.ts";
import { schedule } from "./message.ts";
import { deliver, laneOf } from "./outbox.ts";
import type { Phase } from "./phase.ts";
import { Stores } from "./stores.ts";
import { runTurn } from "./turn/loop.ts";
import { Turn, type TurnHome } from "./turn/turn.ts";

/** One conversation while it is awake: its log, its agent once that is needed, and whatever work the log says is due. */
export class Conversation implements TurnHome {
  readonly host: Host;
  readonly log: Log;
  readonly stores: Stores;
  readonly files: Files;
  readonly inbox: Inbox;
  lateHooks: Promise<void> | undefined;
  #agent: Definition | undefined;
  #loading: Promise<Definition> | undefined;
  #turn: Turn | undefined;
  /** By lane: deliveries in one lane go one at a time. */
  readonly #delivering = new Map<string, Promise<void>>();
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
          if (agenda.busy && !this.log.state.turn) queueMicrotask(() => this.advance());
        },
        broke: (error) => {
          this.report("storage_failed", { cause: describeCause(error) });
          this.close(new TurnlogError("unavailable", "The conversation's storage failed. Send the request again."));
        },
      },
      host.conversationId,
    );
    this.files = new Files(this.log, host.files, () => this.limits);
    this.stores = new Stores(this.log, () => this.#agent);
    this.inbox = new Inbox(this);
  }

  get agenda(): Agenda {
    return agendaOf(this.log.state, Date.now());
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
    const load = async (): Promise<Definition> =>
      this.adopt(await this.log.life.race(this.host.loadAgent(), { timeoutMs, error }));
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

  /** Starts whatever is due. It is safe to call at any time. */
  advance(): void {
    const now = Date.now();
    for (const due of dueList(this.log.state)) {
      if (due.at > now || this.log.life.ended) continue;
      if (due.kind === "delivery") this.#deliver(due.delivery);
      else if (due.kind === "message") this.#takeUp(due.message);
      else if (this.#turn?.state !== due.turn) this.#run(this.turnOf(due.turn));
    }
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
    this.#turn.countRestart();
    return this.#turn;
  }

  /** Resolves when the hooks that follow a turn's end have run, or have had a moment to. */
  async settled(): Promise<void> {
    if (this.lateHooks || this.#delivering.size > 0)
      await within<unknown>(Promise.all([this.lateHooks, ...this.#delivering.values()]), CUT_SHORT_GRACE_MS, () => {});
  }

  schedule(message: MessageLike, phase: Phase): Promise<{ turn: string }> {
    return schedule(this, this.inbox, message, phase);
  }

  background(name: string, work: () => unknown): Promise<void> {
    const run = (): MaybePromise<unknown> => {
      const returned = work();
      return isThenable(returned) && inTime(returned, this.limits.hookTimeoutMs, name);
    };
    return this.#detach(name, () => Promise.resolve().then(run));
  }

  /** Stores a file for a message to come. */
  async upload(file: NewFile, user: User = { id: this.host.owner }): Promise<Attachment> {
    const { mediaType, name } = parsePart(FileInput, { mediaType: file.mediaType, name: file.name });
    await this.loadAgent();
    await this.register();
    const stored = await this.files.add({ ...file, mediaType, name }, user);
    await this.log.durable();
    return stored;
  }

  report(event: string, fields: Record<string, unknown>): void {
    report(event, { owner: this.host.owner, conversationId: this.host.conversationId, ...fields });
  }

  /** Await it before appending what may be the conversation's first event or first message. */
  async register(firstMessage = ""): Promise<void> {
    const { seq, hasMessage } = this.log.state;
    this.log.life.check();
    if (seq === 0 || (!hasMessage && firstMessage !== "")) await this.host.register?.(firstMessage);
  }

  /** Stops everything without storing anything, as a crash would. */
  close(reason: Error): void {
    this.log.close(reason);
  }

  #takeUp(message: Queued): void {
    const { turn, queue } = this.log.state;
    if (turn) return;
    const { messageId: id, user, stop, seq, at, digest } = message;
    const notices = queue.filter((queued) => queued.kind === "diagnostics" && queued.seq < seq);
    const before = [...notices, message].flatMap((queued) => unqueued(queued, id));
    this.start(id, { trigger: "message", user, digest: at === undefined ? undefined : digest }, { before, stop });
  }

  #run(turn: Turn): void {
    this.#turn = turn;
    void this.#detach("turn", async () => {
      await runTurn(turn);
      if (this.#turn === turn) this.#turn = undefined;
      this.advance();
      // After a cancel the provider's connection closes first, and the commit follows when the event loop turns.
      if (turn.ending?.reason !== "cancelled") void this.log.commit();
    });
  }

  /** It starts in this tick, so that logging the attempt shares the commit of its cause. */
  #deliver(delivery: Delivery): void {
    const lane = laneOf(delivery);
    if (this.#delivering.has(lane)) return;
    const done = this.#detach(delivery.kind, () => deliver(this, delivery)).then(() => {
      this.#delivering.delete(lane);
      this.advance();
      void this.log.commit();
    });
    this.#delivering.set(lane, done);
  }

  /** Keeps the host alive for work that no request waits for. */
  #detach(hook: string, work: () => Promise<unknown>): Promise<void> {
    const done = work().then(
      () => {},
      (error: unknown) => {
        if (!this.log.life.ended) this.report("hook_failed", { hook, cause: describeCause(error) });
      },
    );
    this.host.waitUntil(done);
    return done;
  }

  #appended({ seq, turn, desc }: StoredEvent): void {
    if (desc.type === "Failed") this.report("turn_failed", { turn, seq, ...desc.error, cause: desc.cause });
    if (desc.type !== "StoreChanged") return;
    this.stores.remember(desc, seq);
    for (const listener of this.stores.listeners.get(desc.name) ?? [])
      void this.background("onChange", () => listener(clone(desc.value)));
  }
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
