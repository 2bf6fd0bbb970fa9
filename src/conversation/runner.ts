import { inTime, within } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import { clone } from "../common/json.ts";
import { AGENT_LIMITS, type AgentLimits, CUT_SHORT_GRACE_MS, MAX_RESTARTS } from "../common/limits.ts";
import type { Definition } from "../definition/definition.ts";
import { MessageInput, type MessageLike, parseValue } from "../events/inputs.ts";
import type { User } from "../events/values.ts";
import { RESTART } from "../log/fold.ts";
import { Log } from "../log/log.ts";
import { type Agenda, agendaOf, isDue, type Queued, type Turn } from "../log/state.ts";
import { Admissions } from "./admissions.ts";
import { type Host, type SpanAttributes, traced } from "./host.ts";
import { admissionOf, type Prepared, prepareMessage } from "./send.ts";
import { failure } from "./turn/ending.ts";
import { runTurn } from "./turn/loop.ts";
import { lostUsage, Run } from "./turn/run.ts";
import type { Scope } from "./turn/scope.ts";
import { deliverTurnEnd } from "./turn/turn-end.ts";
import { unqueue } from "./turn/unqueue.ts";

/** One conversation while it is awake: its log, its agent once that is needed, and whatever work the log says is due. */
export class Runner {
  readonly host: Host;
  readonly log: Log;
  readonly admissions: Admissions;
  /** Wherever user code is running. */
  readonly scopes = new Set<Scope>();
  readonly storeListeners = new Map<string, Set<(value: unknown) => unknown>>();
  #agent: Definition | undefined;
  #loading: Promise<Definition> | undefined;
  #run: Run | undefined;
  #holding: Promise<void> | undefined;
  #delivering: Promise<void> | undefined;

  /** Reads the snapshot and the commits after it. It writes nothing and runs nothing. */
  constructor(host: Host) {
    this.host = host;
    this.log = new Log(host.journal, {
      committed: (wroteSnapshot) => {
        const { agenda } = this;
        host.committed(agenda, wroteSnapshot);
        // Something may have fallen due since the last look, and the agenda no longer names its time.
        if (agenda.busy && !this.log.state.turn) queueMicrotask(() => this.advance());
      },
      broke: (error) => {
        report("storage_failed", {
          owner: host.owner,
          conversationId: host.conversationId,
          cause: describeCause(error),
        });
        this.close(new TurnlogError("unavailable", "The conversation's storage failed. Send the request again."));
      },
    });
    this.admissions = new Admissions(this.log);
  }

  get agenda(): Agenda {
    return agendaOf(this.log.state, Date.now());
  }

  /** For code that runs after `loadAgent`. */
  get agent(): Definition {
    if (!this.#agent) throw new Error("The agent is not loaded.");
    return this.#agent;
  }

  get limits(): AgentLimits {
    return this.#agent?.limits ?? AGENT_LIMITS;
  }

  loadAgent(): Promise<Definition> {
    const load = async (): Promise<Definition> =>
      this.adopt(await inTime(this.host.loadAgent(), AGENT_LIMITS.admissionTimeoutMs, "createAgent"));
    this.#loading ??= load().catch((error: unknown) => {
      this.#loading = undefined;
      throw error;
    });
    return this.#loading;
  }

  /** Takes `agent` as the conversation's, and passes it the events from now on. */
  adopt(agent: Definition): Definition {
    if (this.#agent) return this.#agent;
    this.#agent = agent;
    this.log.feed.subscribers.add({
      push(events) {
        if (agent.events.hasListeners) for (const event of events) agent.events.dispatch(clone(event));
      },
      close() {},
    });
    return agent;
  }

  /** Starts whatever is due. It is safe to call at any time. */
  advance(): void {
    const { turn, waiting, queue, owedTurnEnds } = this.log.state;
    if (this.log.closed.aborted) return;
    const now = Date.now();
    const next = turn || waiting || this.#holding ? undefined : queue.find((message) => isDue(message, now));
    if (next) this.#start(next);
    else if (turn && this.#run?.turn !== turn) this.#resume(turn);

    const owed = this.#delivering ? undefined : owedTurnEnds.find(({ dueAt }) => dueAt <= now);
    if (!owed) return;
    // It starts in this tick, so that logging the attempt shares the commit of the turn's end.
    const delivery = deliverTurnEnd(this, owed);
    this.#delivering = this.background("onTurnEnd", () => delivery).then(() => {
      this.#delivering = undefined;
      this.moveOn();
    });
  }

  /** After something has ended: starts what is next, and commits both at once. */
  moveOn(): void {
    this.advance();
    void this.log.commit();
  }

  /** Runs the turn whose `PreConversation` has just been staged. With `stop`, it calls no model. */
  launch(stop?: { detail?: string }): void {
    const { turn } = this.log.state;
    if (!turn) return;
    const run = new Run(this, turn);
    this.#run = run;
    if (stop) run.requestStop(stop);
    this.#drive(run);
  }

  /** The running turn's run. For a turn that a restart interrupted, one that has not been set going. */
  runOf(turn: Turn): Run {
    if (this.#run?.turn === turn) return this.#run;
    const run = new Run(this, turn);
    const usage = lostUsage(this.log.state);
    run.stage({ type: "StepRetried", attempt: turn.retries + 1, cause: RESTART, usage });
    this.#run = run;
    return run;
  }

  /** Gives `work` a moment to finish before the next turn starts, so that the next turn sees what it writes. */
  holdNextTurn(work: () => Promise<void>): void {
    const done = this.background("onAfterModelInvocation", work);
    this.#holding = within(done, CUT_SHORT_GRACE_MS, () => {}).then(() => {
      this.#holding = undefined;
      this.moveOn();
    });
  }

  /** Resolves when the hooks that follow a turn's end have run, or have had a moment to. */
  async settled(): Promise<void> {
    if (this.#holding || this.#delivering)
      await within<unknown>(Promise.all([this.#holding, this.#delivering]), CUT_SHORT_GRACE_MS, () => {});
  }

  /** Runs user code that nothing waits for, never on the caller's stack. A failure becomes a log line. */
  background(hook: string, work: () => unknown): Promise<void> {
    const done = Promise.resolve()
      .then(work)
      .then(
        () => {},
        (error: unknown) => {
          if (!this.log.closed.aborted)
            report("hook_failed", { hook, conversationId: this.host.conversationId, cause: describeCause(error) });
        },
      );
    this.host.waitUntil(done);
    return done;
  }

  /** Await it before staging what may be the conversation's first event or first message. */
  async register(firstMessage: string): Promise<void> {
    const { seq, hasMessage } = this.log.state;
    this.log.closed.throwIfAborted();
    if (seq === 0 || (!hasMessage && firstMessage !== "")) await this.host.register?.(firstMessage);
  }

  /** A cancel does not load the agent, so the log itself has to know whether `onTurnEnd` is owed a call. */
  logTurnEndWatch(): void {
    const { model, turnEndRetry: logged } = this.log.state.loaded;
    if (!this.#agent && (logged || model !== undefined)) return;
    // Of an agent that has never run nothing is known, so it may have the hook.
    const { maxTurnEndAttempts, turnEndRetryMs } = this.limits;
    // JSON has no Infinity.
    const maxAttempts = Math.min(maxTurnEndAttempts, Number.MAX_SAFE_INTEGER);
    const delayMs = Math.min(turnEndRetryMs, Number.MAX_SAFE_INTEGER);
    const retry = (this.#agent?.hooks.has("turnEnd") ?? true) ? { maxAttempts, delayMs } : null;
    if (JSON.stringify(retry) !== JSON.stringify(logged)) this.log.stage({ type: "TurnEndWatched", retry });
  }

  /** For `context.schedule`: the phase that asked calls `store` when it ends. */
  prepareScheduled(message: MessageLike, user: User): Promise<Prepared> {
    const input = parseValue(MessageInput, message);
    return prepareMessage(this, admissionOf(input, "turn"), input, user, "turn");
  }

  /** Stops everything without storing anything, as a crash would. */
  close(reason: Error): void {
    this.log.close(reason);
    for (const scope of this.scopes) scope.close(reason);
  }

  #start(message: Queued): void {
    const { messageId: turn, user, stop, seq, at, digest } = message;
    const notices = this.log.state.queue.filter((queued) => queued.kind === "diagnostics" && queued.seq < seq);
    for (const queued of [...notices, message]) unqueue(this.log, queued, turn);
    this.log.stage(
      { type: "PreConversation", trigger: "message", user, digest: at === undefined ? undefined : digest },
      { turn },
    );
    this.launch(stop);
  }

  #resume(turn: Turn): void {
    // The restart is counted durably before any user code runs, in case that code is what crashes.
    this.#drive(this.runOf(turn), this.log.commit());
  }

  #drive(run: Run, ready?: Promise<void>): void {
    const drive = async (): Promise<void> => {
      try {
        if (ready) await ready;
        checkRestarts(run.turn);
        const { options } = await this.loadAgent();
        run.check();
        this.logTurnEndWatch();
        const attributes = { "gen_ai.agent.name": options.name, "turnlog.turn.id": run.turnId };
        await traced(this.host, "invoke_agent", options.name, attributes, async (span) => {
          await runTurn(run).catch((error: unknown) => run.end(failure(error)));
          span?.setAttributes(spanEnding(run));
        });
      } catch (error) {
        run.end(failure(error));
      } finally {
        if (this.#run === run) this.#run = undefined;
      }
      // After a cancel the provider's connection closes first, and the commit follows when the event loop turns.
      if (run.ending?.reason === "cancelled") this.advance();
      else this.moveOn();
    };
    void this.background("turn", drive);
  }
}

function spanEnding({ ending, turn }: Run): SpanAttributes {
  return {
    "turnlog.turn.reason": ending?.reason,
    "error.type": ending?.reason === "failed" ? ending.error.code : undefined,
    "gen_ai.usage.input_tokens": turn.usage.inputTokens,
    "gen_ai.usage.output_tokens": turn.usage.outputTokens,
  };
}

function checkRestarts({ restarts }: Turn): void {
  if (restarts < MAX_RESTARTS) return;
  throw new TurnlogError(
    "restart_limit",
    `The turn was interrupted ${restarts} times in a row without finishing a step or a call.`,
  );
}
