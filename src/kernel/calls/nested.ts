// The nested calls of one run of a handler. One loop does everything that has an order: it first gives the handler what
// earlier runs have recorded, and then logs its new requests, starts them, and hands over the results as they are logged.

import { describeLimit } from "../../common/amounts.ts";
import { type MaybePromise, sleep, within } from "../../common/async.ts";
import { clone, type Json, toJson } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { MAX_ATTACHMENTS, MAX_CALLS, MAX_NESTED_CALLS_AT_ONCE } from "../../common/limits.ts";
import { Released } from "../definition/context.ts";
import { type Tool, ToolError } from "../definition/tool.ts";
import { failure } from "../ending.ts";
import type { Desc, StoredEvent } from "../events/schema.ts";
import type { Attachment } from "../events/values.ts";
import { descAt } from "../log/read.ts";
import { type CallState, findCall, findJob, findPending, jobAtWork } from "../log/state.ts";
import { StoreConflict } from "../phase/stores.ts";
import type { Turn } from "../turn/turn.ts";
import { runAfterHook } from "./after-hook.ts";
import { type NestedRequest, planNested, requestEvent } from "./nested-plan.ts";
import { pendingEvent } from "./pending.ts";
import type { Plan } from "./plan.ts";
import { type NestedResult, Recording } from "./recording.ts";

/** Announces a planned call and carries it out. With `mayRepeat`, a call whose store writes conflict gets no result. */
export type Execute = (turn: Turn, plan: Plan, mayRepeat: boolean) => Promise<void>;

/** How many promise callbacks in a row the handler may take to react to a result, before it gets the next one. */
const REACTION_TICKS = 64;
/** Calls that need no I/O would otherwise keep cancels, timeouts and other conversations out. */
const ROUNDS_BETWEEN_YIELDS = 512;
/** How long a handler whose calls all wait stays in memory, in case it is about to make another. */
const LINGER_MS = 10;
/** A handler that is this much slower than before to repeat a call is checked for calls that it did not make before. */
const REPLAY_GRACE_MS = 1_000;
/** The further time that a handler gets if its new calls all came after I/O of its own. */
const IO_GRACE_MS = 15_000;
/** How long the events of read-only calls stay unwritten: as long as the handler has run, within these bounds. */
const COMMIT_DELAY_MS = { min: 250, max: 30_000 };

/** A call that the handler has asked for, and whose result it has not yet been given. */
interface Entry extends PromiseWithResolvers<NestedResult> {
  request: NestedRequest;
  /** Set once the request is in the log, if its call is open. */
  call?: CallState;
  plan?: Plan;
  /** The call runs while no other does, so that its store writes cannot conflict. */
  runsAlone?: boolean;
  /** The call waits until fewer jobs or sub-agents are at work. */
  needsRoom?: boolean;
  /** The handler made the request after a timer or I/O of its own, and not straight after its start or a result. */
  followsOwnWork: boolean;
}

export class NestedCalls {
  /** The files that the nested calls have attached. */
  readonly files: Attachment[] = [];
  readonly recording: Recording;
  readonly #turn: Turn;
  readonly #outer: Plan;
  /** The lifetime of the handler. Ending it with a reason ends the handler. */
  readonly #life: Lifetime;
  readonly #execute: Execute;
  readonly #startedAt = Date.now();

  /** The requests that are not in the log yet, or that have not yet been found there. */
  readonly #asked: Entry[] = [];
  /** The requests that are in the log, by their call's id. Each is in at most one of the four collections below. */
  readonly #logged = new Map<string, Entry>();
  readonly #ready: Entry[] = [];
  readonly #running = new Map<Entry, Lifetime>();
  readonly #waiting = new Set<Entry>();
  readonly #results: NestedResult[] = [];

  readonly #values = new Map<string, Promise<Json>>();
  #unsavedValues: Desc<"StepRecorded">[] = [];
  /** How many `keepRunning` holds are open. While there is one, the handler is not released. */
  #holds = 0;
  /** The handler uses `keepRunning`, so it is known to be idle whenever it has no hold. */
  #reportsOwnWork = false;
  /** Set once the handler has ended: by itself, or because the kernel has stopped it. */
  #end: "returned" | "threw" | "stopped" | undefined;
  /** Why the handler has to fail, whatever it returns. */
  #problem: Error | undefined;
  #mayBeUnblocked = false;
  /** The loop is waiting, so it has not just given the handler a result. */
  #isAsleep = false;
  #wakeUp: (() => void) | undefined;
  readonly #done: Promise<void>;

  constructor(turn: Turn, outer: Plan, life: Lifetime, execute: Execute) {
    this.#turn = turn;
    this.#outer = outer;
    this.#life = life;
    this.#execute = execute;
    this.recording = new Recording(turn.log, outer.call);
    const listener = (event: StoredEvent): void => this.#appended(event);
    turn.log.listeners.add(listener);
    life.onEnd(() => this.#abort(life.reason));
    // A hook that throws fails the turn, as it does for any other call.
    this.#done = this.#run()
      .catch((error: unknown) => turn.end(failure(error)))
      .finally(() => turn.log.listeners.delete(listener));
  }

  request(request: NestedRequest): Promise<NestedResult> {
    const entry = { request, followsOwnWork: this.#isAsleep, ...Promise.withResolvers<NestedResult>() };
    if (!this.#life.ended) this.#asked.push(entry);
    else if (!(this.#life.reason instanceof Released)) this.#life.check();
    this.#wakeUp?.();
    return entry.promise;
  }

  record<Value extends Json>(key: string, produce: () => MaybePromise<Value>): Promise<Value>;
  record(stepId: string, produce: () => MaybePromise<Json>): Promise<Json> {
    const find = async (): Promise<Json> => {
      const recorded = this.recording.value(stepId);
      if (recorded !== undefined) return recorded;
      const endHold = this.keepRunning();
      try {
        const value = toJson(await produce());
        this.#unsavedValues.push({ type: "StepRecorded", parent: this.#outer.toolCall.id, stepId, value });
        return value;
      } finally {
        endHold();
      }
    };
    const value = this.#values.get(stepId) ?? find();
    this.#values.set(stepId, value);
    return value.then(clone);
  }

  keepRunning(): () => void {
    let isHeld = true;
    this.#holds++;
    this.#reportsOwnWork = true;
    return () => {
      if (isHeld) this.#holds--;
      isHeld = false;
      this.#wakeUp?.();
    };
  }

  /**
   * Runs when the handler has ended. Aborts the read-only calls that are running, and waits for the other calls, so that
   * their outcomes are known. Returns the error with which the outer call has to fail, if there is one.
   */
  async close(end: "returned" | "threw"): Promise<Error | undefined> {
    this.#end ??= end;
    for (const [{ request }, life] of this.#running) if (request.tool?.readOnly) life.end(new Abandoned());
    this.#wakeUp?.();
    await this.#done;
    return this.#problem;
  }

  async #run(): Promise<void> {
    await letHandlerRun();
    await this.#replay();
    for (let round = 1; ; round++) {
      if (round % ROUNDS_BETWEEN_YIELDS === 0) await sleep(0);
      this.#turn.life.check();
      const result = this.#results.shift();
      if (result) await this.#receive(result);
      else if (this.#mayBeUnblocked) this.#requeueUnblocked();
      else if (this.#mayStartNext()) await this.#start(this.#ready.shift() ?? this.#logNext());
      else if (this.#running.size > 0) await this.#waitForChange();
      else if (this.#end) return;
      else if (!this.#seemsIdle) await this.#waitForChange();
      else if (!(await this.#waitForChange(LINGER_MS))) this.#release();
    }
  }

  /** Gives the handler the recorded results in their order. Nothing runs until it has made every recorded request. */
  async #replay(): Promise<void> {
    const { writes } = this.#outer.phase;
    let left = this.#outer.call.nesting?.count ?? 0;
    let round = 0;
    /** The requests whose results follow the last recorded request. `onAfterToolCall` may not have seen those results. */
    const requests = new Map<string, NestedRequest | undefined>();
    for (const recorded of this.recording.entries(writes.earlier)) {
      if (++round % ROUNDS_BETWEEN_YIELDS === 0) await sleep(0);
      if ("result" in recorded) {
        const { id } = recorded.result.toolCall;
        requests.set(id, this.#logged.get(id)?.request);
        await this.#deliver(recorded.result);
        continue;
      }
      const { toolCall } = recorded.request;
      const entry = await this.#waitForRequest(toolCall, recorded.tookMs);
      if (!entry) {
        const message = `The tool ran again after a wait or a restart, and did not call "${toolCall.name}" as it had before. So it was stopped, and nothing new ran.`;
        // The handler's own error says more than this one.
        if (this.#end === "threw") this.#end = "stopped";
        return this.#end === "stopped" ? undefined : this.#fail(new ToolError(message));
      }
      requests.clear();
      // An earlier run has stored these writes with the request.
      writes.checkpoint();
      if (--left === 0) writes.earlier = undefined;
      this.#logged.set(toolCall.id, entry);
      entry.call = findCall(this.#turn.log.state, toolCall.id);
      if (entry.call) this.#waiting.add(entry);
    }
    this.#mayBeUnblocked = true;
    for (const [id, seq] of this.#turn.agent.hooks.has("after:toolCall") ? this.recording.unseen : []) {
      const request = requests.get(id);
      const result = !request?.prompt && descAt(this.#turn.log, seq, "PostToolCall");
      if (result) await this.#afterCall(result, request?.tool);
    }
  }

  /** Waits for the handler to make a recorded request again. Its own I/O may make requests come in another order. */
  async #waitForRequest({ name, arguments: text }: NestedRequest, tookMs: number): Promise<Entry | undefined> {
    while (this.#end !== "stopped") {
      this.#turn.life.check();
      const index = this.#asked.findIndex(({ request }) => request.name === name && request.arguments === text);
      if (index >= 0) return this.#asked.splice(index, 1)[0];
      if (this.#end) break;
      if (await this.#waitForChange(this.#seemsIdle ? REPLAY_GRACE_MS + 2 * tookMs : undefined)) continue;
      if (!(await this.#waitForChange(this.#furtherGraceMs())) && this.#seemsIdle) break;
    }
    return undefined;
  }

  /**
   * A handler that is late with a recorded request may only have slow I/O, so it has until its timeout unless it has
   * made a new request. A new request that followed I/O may be one that the earlier run was released too soon to make.
   */
  #furtherGraceMs(): number | undefined {
    if (this.#reportsOwnWork) return 0;
    const asked = this.#asked.map(({ request, followsOwnWork }) => ({ ...request, followsOwnWork }));
    const added = this.recording.unrecorded(asked);
    if (added.length === 0) return undefined;
    return added.every(({ followsOwnWork }) => followsOwnWork) ? IO_GRACE_MS : 0;
  }

  /** Whether the handler waits for a result, and has not said that it has other work. */
  get #seemsIdle(): boolean {
    return this.#asked.length + this.#logged.size > 0 && (this.#holds === 0 || this.#isTurnStopping);
  }

  get #isTurnStopping(): boolean {
    return this.#outer.phase.stop !== undefined;
  }

  #mayStartNext(): boolean {
    const mayLogMore = this.#end !== "threw" && this.#logged.size < MAX_CALLS;
    const next = this.#ready[0] ?? (mayLogMore ? this.#asked[0] : undefined);
    if (!next || this.#end === "stopped" || this.#isTurnStopping) return false;
    const [first] = this.#running.keys();
    return !first || (!first.runsAlone && !next.runsAlone && this.#running.size < MAX_NESTED_CALLS_AT_ONCE);
  }

  /** Logs the oldest request, with the values and the store writes of the handler up to here. */
  #logNext(): Entry | undefined {
    const { call, phase } = this.#outer;
    const { maxNestedCalls } = this.#turn.agent.limits;
    if ((call.nesting?.count ?? 0) >= maxNestedCalls) {
      const limit = describeLimit("maxNestedCalls", maxNestedCalls, "calls");
      return this.#fail(new ToolError(`The tool was stopped, because it may make at most ${limit}.`));
    }
    const entry = this.#asked.shift();
    if (!entry || this.#isUnwanted(entry)) return undefined;
    const requested = requestEvent(this.#outer, entry.request);
    try {
      const events = [requested, ...this.#unsavedValues, ...phase.writes.checkpoint()];
      this.#turn.log.postponing(this.#commitDelayMs, () => this.#turn.append(...events));
    } catch (error) {
      if (error instanceof StoreConflict) return this.#fail(error);
      throw error;
    }
    this.#unsavedValues = [];
    this.#logged.set(requested.toolCall.id, entry);
    entry.call = findCall(this.#turn.log.state, requested.toolCall.id);
    return entry;
  }

  /**
   * A handler that has ended reads no result, so only a side effect is still worth starting. If it threw, as
   * `Promise.all` does at one denial, only the calls that have an answer go on, so that no approval is lost.
   */
  #isUnwanted({ request: { tool }, call }: Entry): boolean {
    if (!this.#end) return false;
    if (this.#end === "stopped" || !tool || tool.readOnly) return true;
    return this.#end === "threw" && !(call?.approval || call?.supplied || call?.released);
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
    if (this.#isUnwanted(entry) || ("wait" in verdict && this.#end)) return phase.discard();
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
    if (call.readOnly) plan.commitDelayMs = this.#commitDelayMs;
    const ended = (): void => {
      life.end();
      this.#running.delete(entry);
      if (call.released || findJob(turn.log.state, call.toolCall.id)) {
        if (call.resultSeq === undefined) this.#wait(entry);
      } else if (call.resultSeq === undefined) this.#retryAlone(entry);
      this.#wakeUp?.();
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
    this.#wakeUp?.();
  }

  async #receive(result: NestedResult): Promise<void> {
    const { request, plan } = this.#logged.get(result.toolCall.id) ?? {};
    if (this.#turn.agent.hooks.has("after:toolCall") && !request?.prompt)
      await this.#afterCall(result, request?.tool, plan);
    await this.#deliver(result);
  }

  async #afterCall(result: Desc<"PostToolCall">, tool: Tool | undefined, plan?: Plan): Promise<void> {
    const turn = this.#turn;
    // The result of a side effect is durable before a hook can act on it.
    if (!tool?.readOnly) await turn.commit();
    await runAfterHook(turn, result, { tool, ...plan, commitDelayMs: tool?.readOnly ? this.#commitDelayMs : 0 });
  }

  async #deliver(result: NestedResult): Promise<void> {
    const { id } = result.toolCall;
    const files = result.attachments?.map((file) => ({ ...file, forModel: false })) ?? [];
    this.files.push(...files.slice(0, MAX_ATTACHMENTS - this.files.length));
    // What the handler reads from a store from here on may follow from this result.
    this.#outer.phase.writes.run++;
    if (!this.#life.ended) this.#logged.get(id)?.resolve(result);
    this.#logged.delete(id);
    await letHandlerRun();
  }

  /** Takes the handler out of memory. Its promises never settle, so none of its code takes the wait for a failure. */
  #release(): void {
    const { toolCall, call, phase } = this.#outer;
    const needsRoom = [...this.#waiting].some((entry) => entry.needsRoom) || undefined;
    const released = { type: "HandlerReleased", toolCallId: toolCall.id, parent: call.parent, needsRoom } as const;
    this.#turn.append(...(call.nesting ? this.#unsavedValues : []), released);
    if (phase.stop) this.#turn.requestStop(phase.stop);
    this.#life.end(new Released());
  }

  #fail(problem: Error): undefined {
    this.#problem ??= problem;
    this.#end = "stopped";
    this.#life.end(problem);
    return undefined;
  }

  /** The handler's lifetime has ended: normally, or by a release, a failure, its timeout or the end of the turn. */
  #abort(reason: Error | undefined): void {
    if (reason) this.#end = "stopped";
    if (reason && !(reason instanceof Released)) {
      for (const entry of [...this.#asked, ...this.#logged.values()]) entry.reject(reason);
      for (const life of this.#problem ? [] : this.#running.values()) life.end(new Abandoned());
    }
    this.#wakeUp?.();
  }

  get #commitDelayMs(): number {
    return Math.min(Math.max(Date.now() - this.#startedAt, COMMIT_DELAY_MS.min), COMMIT_DELAY_MS.max);
  }

  /** Waits until the handler or the log has done something. Returns false if `timeoutMs` passed without that. */
  async #waitForChange(timeoutMs?: number): Promise<boolean> {
    let hasChanged = false;
    const changed = new Promise<void>((resolve) => {
      this.#wakeUp = () => {
        hasChanged = true;
        resolve();
      };
    });
    this.#isAsleep = true;
    await (timeoutMs === undefined ? changed : within(changed, timeoutMs, () => {}));
    await letHandlerRun();
    this.#isAsleep = false;
    return hasChanged;
  }
}

/** What a nested call's `context.signal` aborts with when the outer handler no longer waits for it. */
export class Abandoned extends Error {
  override readonly name = "AbortError";
  override readonly message = "The call was given up, because the call that made it has ended.";
}

/** Lets the handler's promise callbacks run. A timer would do too, but costs a millisecond for each call. */
async function letHandlerRun(): Promise<void> {
  for (let tick = 0; tick < REACTION_TICKS; tick++) await undefined;
}
