// Scheduling the nested calls of one run of a handler. Once the handler has caught up with the log, one loop does
// everything that has an order: it logs new requests, starts them, and hands over the results as they are logged.

import { describeLimit } from "../../common/amounts.ts";
import { sleep } from "../../common/async.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { MAX_CALLS, MAX_NESTED_CALLS_AT_ONCE } from "../../common/limits.ts";
import { Released } from "../definition/context.ts";
import { ToolError } from "../definition/tool.ts";
import { failure } from "../ending.ts";
import type { Desc, StoredEvent } from "../events/schema.ts";
import { findCall, findJob, findPending, jobAtWork } from "../log/state.ts";
import { StoreConflict } from "../phase/stores.ts";
import type { Turn } from "../turn/turn.ts";
import { type Entry, HandlerRun, ROUNDS_BETWEEN_YIELDS } from "./handler-run.ts";
import { planNested, requestEvent } from "./nested-plan.ts";
import { replay } from "./nested-replay.ts";
import { pendingEvent } from "./pending.ts";
import type { Plan } from "./plan.ts";
import type { NestedResult } from "./recording.ts";

/** Announces a planned call and carries it out. With `mayRepeat`, a call whose store writes conflict gets no result. */
export type Execute = (turn: Turn, plan: Plan, mayRepeat: boolean) => Promise<void>;

/** How long a handler whose calls all wait stays in memory, in case it is about to make another. */
const LINGER_MS = 10;

export class NestedCalls {
  readonly run: HandlerRun;
  readonly #turn: Turn;
  readonly #outer: Plan;
  /** The lifetime of the handler. Ending it with a reason ends the handler. */
  readonly #life: Lifetime;
  readonly #execute: Execute;

  /** Each request that is in the log is in at most one of these four collections. */
  readonly #ready: Entry[] = [];
  readonly #running = new Map<Entry, Lifetime>();
  readonly #waiting = new Set<Entry>();
  readonly #results: NestedResult[] = [];

  #mayBeUnblocked = true;
  readonly #done: Promise<void>;

  constructor(turn: Turn, outer: Plan, life: Lifetime, execute: Execute) {
    this.#turn = turn;
    this.#outer = outer;
    this.#life = life;
    this.#execute = execute;
    this.run = new HandlerRun(turn, outer, life);
    const listener = (event: StoredEvent): void => this.#appended(event);
    turn.log.listeners.add(listener);
    life.onEnd(() => this.#abort(life.reason));
    // A hook that throws fails the turn, as it does for any other call.
    this.#done = this.#loop()
      .catch((error: unknown) => turn.end(failure(error)))
      .finally(() => turn.log.listeners.delete(listener));
  }

  /**
   * Runs when the handler has ended. Aborts the read-only calls that are running, and waits for the other calls, so that
   * their outcomes are known. Returns the error with which the outer call has to fail, if there is one.
   */
  async close(end: "returned" | "threw"): Promise<Error | undefined> {
    const { run } = this;
    run.end ??= end;
    for (const [{ request }, life] of this.#running) if (request.tool?.readOnly) life.end(new Abandoned());
    run.wakeUp?.();
    await this.#done;
    return run.problem;
  }

  async #loop(): Promise<void> {
    const { run } = this;
    await run.letReact();
    await replay(this.#turn, this.#outer, run);
    for (const entry of run.logged.values()) if (entry.call) this.#waiting.add(entry);
    for (let round = 1; ; round++) {
      if (round % ROUNDS_BETWEEN_YIELDS === 0) await sleep(0);
      this.#turn.life.check();
      const result = this.#results.shift();
      if (result) await this.#receive(result);
      else if (this.#mayBeUnblocked) this.#requeueUnblocked();
      else if (this.#mayStartNext()) await this.#start(this.#ready.shift() ?? this.#logNext());
      else if (this.#running.size > 0) await run.waitForChange();
      else if (run.end) return;
      else if (!run.seemsIdle) await run.waitForChange();
      else if (!(await run.waitForChange(LINGER_MS))) this.#release();
    }
  }

  #mayStartNext(): boolean {
    const { run } = this;
    const mayLogMore = run.end !== "threw" && run.logged.size < MAX_CALLS;
    const next = this.#ready[0] ?? (mayLogMore ? run.asked[0] : undefined);
    if (!next || run.end === "stopped" || this.#outer.phase.stop) return false;
    const [first] = this.#running.keys();
    return !first || (!first.runsAlone && !next.runsAlone && this.#running.size < MAX_NESTED_CALLS_AT_ONCE);
  }

  /** Logs the oldest request, with the values and the store writes of the handler up to here. */
  #logNext(): Entry | undefined {
    const { run } = this;
    const { call, phase } = this.#outer;
    const { maxNestedCalls } = this.#turn.agent.limits;
    if ((call.nesting?.count ?? 0) >= maxNestedCalls) {
      const limit = describeLimit("maxNestedCalls", maxNestedCalls, "calls");
      return run.fail(new ToolError(`The tool was stopped, because it may make at most ${limit}.`));
    }
    const entry = run.asked.shift();
    if (!entry || this.#isUnwanted(entry)) return undefined;
    const requested = requestEvent(this.#outer, entry.request);
    try {
      const events = [requested, ...run.unsaved, ...phase.writes.checkpoint()];
      this.#turn.log.postponing(run.commitDelayMs, () => this.#turn.append(...events));
    } catch (error) {
      if (error instanceof StoreConflict) return run.fail(error);
      throw error;
    }
    run.unsaved.length = 0;
    run.logged.set(requested.toolCall.id, entry);
    entry.call = findCall(this.#turn.log.state, requested.toolCall.id);
    return entry;
  }

  /**
   * A handler that has ended reads no result, so only a side effect is still worth starting. If it threw, as
   * `Promise.all` does at one denial, only the calls that have an answer go on, so that no approval is lost.
   */
  #isUnwanted({ request: { tool }, call }: Entry): boolean {
    const { end } = this.run;
    if (!end) return false;
    if (end === "stopped" || !tool || tool.readOnly) return true;
    return end === "threw" && !(call?.approval || call?.supplied || call?.released);
  }

  async #start(entry: Entry | undefined): Promise<void> {
    const turn = this.#turn;
    if (!entry?.call || this.#isUnwanted(entry)) return;
    const plan = await planNested(turn, this.#outer, entry.call, entry.request);
    const { verdict, phase, tool } = plan;
    entry.plan = plan;
    entry.needsRoom = "wait" in verdict && verdict.wait === "room";
    // A call with side effects cannot be repeated if its hooks' writes conflict, so it must not get that far.
    entry.runsAlone ||= phase.writes.hasSet && !tool?.readOnly;
    if (phase.stop) return turn.requestStop(phase.stop);
    if (this.#isUnwanted(entry) || ("wait" in verdict && this.run.end)) return phase.discard();
    if (this.#running.size > 0 && (entry.runsAlone || ("wait" in verdict && !phase.writes.isCurrent))) {
      phase.discard();
      return this.#retryAlone(entry);
    }
    if (!("wait" in verdict)) return this.#launch(entry, plan);
    const pending = pendingEvent(plan);
    if (pending) this.#storePending(plan, pending);
    else phase.discard();
    this.#wait(entry);
  }

  /** The event is held back for a moment, so that it shares a commit with its neighbours and the turn's end. */
  #storePending({ phase }: Plan, pending: Desc<"ToolCallPending">): void {
    const turn = this.#turn;
    const whileWaiting = pending.whileWaiting ?? this.#outer.whileWaiting;
    turn.log.postponing(5 * LINGER_MS, () => turn.finish(phase, [{ ...pending, whileWaiting }]));
  }

  #launch(entry: Entry, plan: Plan): void {
    const turn = this.#turn;
    const { call, tool } = plan;
    const life = new Lifetime(turn.life);
    plan.life = life;
    plan.whileWaiting ??= this.#outer.whileWaiting;
    if (call.readOnly) plan.commitDelayMs = this.run.commitDelayMs;
    const ended = (): void => {
      life.end();
      this.#running.delete(entry);
      if (call.released || findJob(turn.log.state, call.toolCall.id)) {
        if (call.resultSeq === undefined) this.#wait(entry);
      } else if (call.resultSeq === undefined) this.#retryAlone(entry);
      this.run.wakeUp?.();
    };
    this.#running.set(entry, life);
    this.#execute(turn, plan, tool?.readOnly === true && !entry.runsAlone)
      .catch((error: unknown) => turn.end(failure(error)))
      .then(ended, ended);
  }

  #retryAlone(entry: Entry): void {
    entry.runsAlone = true;
    this.#ready.push(entry);
  }

  /** What the call waits for may have come while it was being started. */
  #wait(entry: Entry): void {
    if (this.#isBlocked(entry)) this.#waiting.add(entry);
    else this.#ready.push(entry);
  }

  #requeueUnblocked(): void {
    this.#mayBeUnblocked = false;
    for (const entry of this.#waiting) {
      if (this.#isBlocked(entry)) continue;
      this.#waiting.delete(entry);
      this.#ready.push(entry);
    }
  }

  #isBlocked({ call, needsRoom }: Entry): boolean {
    const { state } = this.#turn.log;
    const id = call?.toolCall.id ?? "";
    if (call?.released) return !call.released.isWoken;
    return needsRoom === true || findPending(state, id) !== undefined || jobAtWork(state, id) !== undefined;
  }

  #appended({ desc, seq }: StoredEvent): void {
    const isResult = desc.type === "PostToolCall";
    if (isResult && desc.parent === this.#outer.toolCall.id) this.#results.push({ ...desc, seq });
    else if (desc.type === "ToolCallAnswered" || desc.type === "ToolCallReported") this.#mayBeUnblocked = true;
    else if (!isResult || desc.code !== "cancelled") return;
    // A job that has ended or has been given up makes room for another.
    if (desc.type === "ToolCallReported" || (isResult && desc.code === "cancelled")) {
      for (const entry of this.#waiting) entry.needsRoom = false;
      this.#mayBeUnblocked = true;
    }
    this.run.wakeUp?.();
  }

  async #receive(result: NestedResult): Promise<void> {
    const { run } = this;
    const { request, plan } = run.logged.get(result.toolCall.id) ?? {};
    if (this.#turn.agent.hooks.has("after:toolCall") && !request?.waitFor)
      await run.afterCall(result, request?.tool, plan);
    await run.deliver(result);
  }

  /** Takes the handler out of memory. Its promises never settle, so none of its code takes the wait for a failure. */
  #release(): void {
    const { toolCall, call, phase } = this.#outer;
    const needsRoom = [...this.#waiting].some((entry) => entry.needsRoom) || undefined;
    const released = { type: "HandlerReleased", toolCallId: toolCall.id, parent: call.parent, needsRoom } as const;
    this.#turn.append(...(call.nesting ? this.run.unsaved : []), released);
    if (phase.stop) this.#turn.requestStop(phase.stop);
    this.#life.end(new Released());
  }

  /** The handler's lifetime has ended: normally, or by a release, a failure, its timeout or the end of the turn. */
  #abort(reason: Error | undefined): void {
    const { run } = this;
    if (reason) run.end = "stopped";
    if (reason && !(reason instanceof Released)) {
      for (const entry of [...run.asked, ...run.logged.values()]) entry.reject(reason);
      for (const life of run.problem ? [] : this.#running.values()) life.end(new Abandoned());
    }
    run.wakeUp?.();
  }
}

/** What a nested call's `context.signal` aborts with when the outer handler no longer waits for it. */
export class Abandoned extends Error {
  override readonly name = "AbortError";
  override readonly message = "The call was given up, because the call that made it has ended.";
}
