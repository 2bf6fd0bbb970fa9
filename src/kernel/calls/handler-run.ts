// One run of a handler that makes nested calls, as the kernel sees it: the requests that it has made, the results that it
// is given, and whether it is idle or has ended. `nested-replay.ts` and `nested.ts` drive it.

import { within } from "../../common/async.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { MAX_ATTACHMENTS } from "../../common/limits.ts";
import { Released } from "../definition/context.ts";
import type { Tool } from "../definition/tool.ts";
import type { Desc } from "../events/schema.ts";
import type { Attachment } from "../events/values.ts";
import type { CallState } from "../log/state.ts";
import type { Turn } from "../turn/turn.ts";
import { runAfterHook } from "./after-hook.ts";
import type { NestedRequest } from "./nested-plan.ts";
import type { Plan } from "./plan.ts";
import { type NestedResult, Recording } from "./recording.ts";

/** How many promise callbacks in a row the handler may take to react to a result, before it gets the next one. */
const REACTION_TICKS = 64;
/** Calls that need no I/O would otherwise keep cancels, timeouts and other conversations out. */
export const ROUNDS_BETWEEN_YIELDS = 512;
/** How long the events of read-only calls stay unwritten: as long as the handler has run, within these bounds. */
const MIN_COMMIT_DELAY_MS = 250;
const MAX_COMMIT_DELAY_MS = 30_000;

/** A call that the handler has asked for, and whose result it has not yet been given. */
export interface Entry extends PromiseWithResolvers<NestedResult> {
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

export class HandlerRun {
  /** The files that the nested calls have attached. */
  readonly files: Attachment[] = [];
  readonly recording: Recording;
  /** The requests that are not in the log yet, or that have not yet been found there. */
  readonly asked: Entry[] = [];
  /** The requests that are in the log, by their call's id. */
  readonly logged = new Map<string, Entry>();
  /** The values from `record` that are not in the log yet. */
  readonly unsaved: Desc<"StepRecorded">[] = [];
  /** Set once the handler has ended: by itself, or because the kernel has stopped it. */
  end: "returned" | "threw" | "stopped" | undefined;
  /** Why the handler has to fail, whatever it returns. */
  problem: Error | undefined;
  /** How many `keepRunning` holds are open. While there is one, the handler is not released. */
  holds = 0;
  /** The handler uses `keepRunning`, so it is known to be idle whenever it has no hold. */
  reportsOwnWork = false;
  /** The handler has not just been started or given a result, so what it does now follows a timer or I/O of its own. */
  isAfterOwnWork = false;
  /** Ends `waitForChange`. */
  wakeUp: (() => void) | undefined;

  readonly #turn: Turn;
  readonly #outer: Plan;
  /** The lifetime of the handler. Ending it with a reason ends the handler. */
  readonly #life: Lifetime;
  readonly #startedAt = Date.now();

  constructor(turn: Turn, outer: Plan, life: Lifetime) {
    this.#turn = turn;
    this.#outer = outer;
    this.#life = life;
    this.recording = new Recording(turn.log, outer.call);
  }

  request(request: NestedRequest): Promise<NestedResult> {
    const entry = { request, followsOwnWork: this.isAfterOwnWork, ...Promise.withResolvers<NestedResult>() };
    if (!this.#life.ended) this.asked.push(entry);
    else if (!(this.#life.reason instanceof Released)) this.#life.check();
    this.wakeUp?.();
    return entry.promise;
  }

  /** Whether the handler waits for a result, and has not said that it has other work. */
  get seemsIdle(): boolean {
    return this.asked.length + this.logged.size > 0 && (this.holds === 0 || this.#outer.phase.stop !== undefined);
  }

  get commitDelayMs(): number {
    return Math.min(Math.max(Date.now() - this.#startedAt, MIN_COMMIT_DELAY_MS), MAX_COMMIT_DELAY_MS);
  }

  /** Runs `onAfterToolCall` for a nested call's result. */
  async afterCall(result: Desc<"PostToolCall">, tool: Tool | undefined, plan?: Plan): Promise<void> {
    const turn = this.#turn;
    // The result of a side effect is durable before a hook can act on it.
    if (!tool?.readOnly) await turn.commit();
    await runAfterHook(turn, result, { tool, ...plan, commitDelayMs: tool?.readOnly ? this.commitDelayMs : 0 });
  }

  /** Gives the handler a result, and lets it react. */
  async deliver(result: NestedResult): Promise<void> {
    const { id } = result.toolCall;
    const files = result.attachments?.map((file) => ({ ...file, forModel: false })) ?? [];
    this.files.push(...files.slice(0, MAX_ATTACHMENTS - this.files.length));
    // What the handler reads from a store from here on may follow from this result.
    this.#outer.phase.writes.run++;
    if (!this.#life.ended) this.logged.get(id)?.resolve(result);
    this.logged.delete(id);
    await this.letReact();
  }

  /** Waits while the handler reacts to its start or to a result. */
  async letReact(): Promise<void> {
    this.isAfterOwnWork = false;
    await letHandlerRun();
    this.isAfterOwnWork = true;
  }

  fail(problem: Error): undefined {
    this.problem ??= problem;
    this.end = "stopped";
    this.#life.end(problem);
    return undefined;
  }

  /** Waits until the handler or the log has done something. Returns false if `timeoutMs` passed without that. */
  async waitForChange(timeoutMs?: number): Promise<boolean> {
    let hasChanged = false;
    const changed = new Promise<void>((resolve) => {
      this.wakeUp = () => {
        hasChanged = true;
        resolve();
      };
    });
    await (timeoutMs === undefined ? changed : within(changed, timeoutMs, () => {}));
    await letHandlerRun();
    return hasChanged;
  }
}

/** Lets the handler's promise callbacks run. A timer would do too, but costs a millisecond for each call. */
async function letHandlerRun(): Promise<void> {
  for (let tick = 0; tick < REACTION_TICKS; tick++) await undefined;
}
