import { describeCause } from "../../common/error.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { cutOffUsage } from "../../models/tally.ts";
import { syncAgentConfig } from "../agent-config.ts";
import type { UserMessage } from "../definition/context.ts";
import type { Definition, StepTools } from "../definition/definition.ts";
import { closedCallEvents, Interrupt, interruptionOf, stoppingEvents, type TurnEnd } from "../ending.ts";
import type { Stop } from "../events/schema.ts";
import { addUsage, type Payload, type ToolSpec, type Usage, type User } from "../events/values.ts";
import type { Inbox } from "../inbox/inbox.ts";
import { RESTART } from "../log/fold.ts";
import type { Log, NewEvent, PlacedEvent } from "../log/log.ts";
import { openReply, type TurnState } from "../log/state.ts";
import { currentMessage } from "../log/window.ts";
import { costOf } from "../model-request.ts";
import { Phase, type PhaseRuntime, type PhaseScope } from "../phase/phase.ts";
import { boundWindow } from "./fit.ts";

/** What a turn needs of its conversation, beyond what a phase does. */
export interface TurnRuntime extends PhaseRuntime {
  readonly inbox: Inbox;
  /** Identifies the conversation to a provider's prompt cache. */
  readonly cacheKey: Promise<string>;
  /** The hooks of a request that was cut short, while they have a moment left to finish. */
  lateHooks: Promise<void> | undefined;
}

/** A request to a model whose outcome is not yet in the log. */
export interface OpenRequest {
  readonly usage?: Usage;
  /** Returns the events that keep the unfinished reply or, if none of it is kept, what the request has cost. */
  settle(cancelled: boolean): { events?: PlacedEvent[]; usage?: Usage };
}

const WHY_CLOSED = {
  cancelled: "the turn was cancelled",
  failed: "the turn failed",
  stopped: "the turn was stopped",
  completed: "the turn ended",
  maxStep: "the turn ended",
} as const;

/** The part of a running turn that lives in memory. A restart loses it, and the log is enough to make another. */
export class Turn implements PhaseScope {
  readonly runtime: TurnRuntime;
  readonly log: Log;
  /** The fold's own record of the turn. */
  readonly state: TurnState;
  readonly id: string;
  readonly user: User | undefined;
  readonly life: Lifetime;
  readonly phases = new Set<Phase>();
  step: number;
  request: OpenRequest | undefined;
  /** The tools of the latest step. */
  tools: StepTools | undefined;
  /** The tools of the latest request, as `onBeforeModelInvocation` left them. */
  offered: readonly ToolSpec[] | undefined;
  /** As `onBeforeStep` last left it. */
  maxStep: number | undefined;
  ending: TurnEnd | undefined;

  constructor(runtime: TurnRuntime, state: TurnState) {
    this.runtime = runtime;
    this.log = runtime.log;
    this.state = state;
    this.id = state.id;
    this.user = state.user;
    this.step = state.steps;
    this.life = new Lifetime(runtime.log.life);
    this.life.onEnd(() => this.#close());
  }

  get agent(): Definition {
    return this.runtime.agent;
  }

  get message(): UserMessage | undefined {
    return currentMessage(this.log.state.window);
  }

  get body(): Payload["meta"] {
    return this.state.body;
  }

  get stop(): Stop | undefined {
    return this.state.stop;
  }

  phase(): Phase {
    return new Phase(this.runtime, this);
  }

  append(...batch: NewEvent[]): void {
    this.life.check();
    this.log.append(batch, this.id);
  }

  /** Appends a phase's outcome, with all that the phase did. */
  finish(phase: Phase, outcome: readonly NewEvent[], strict?: boolean): void {
    this.life.check();
    phase.finish(outcome, this.id, strict);
  }

  /** Resolves when all that is appended is durable. Call it before anything that a restart must not repeat or forget. */
  async commit(): Promise<void> {
    await this.log.commit();
    this.life.check();
  }

  /** Counts the restart, and what the request that it cut off may have cost. */
  countRestart(): void {
    const recorded = openReply(this.log.state);
    const usage = this.log.state.recordsRequests ? recorded && costOf(recorded) : this.#unrecordedCost();
    this.append({ type: "StepRetried", attempt: this.state.retries + 1, cause: RESTART, usage });
  }

  #unrecordedCost(): Usage | undefined {
    const { requestTokens: inputTokens, requestAt = Date.now(), requestLimit: maxTokens = 0 } = this.state;
    if (inputTokens === undefined) return undefined;
    const usage = { inputTokens, outputTokens: 1, model: this.log.state.loaded.model, estimated: true };
    return cutOffUsage(usage, { maxTokens }, Date.now() - requestAt);
  }

  requestStop(stop: Stop): void {
    if (!this.life.ended && !this.stop) this.append({ type: "StopRequested", ...stop });
  }

  /** Takes the turn out of memory until one of its suspended calls reports. */
  sleep(): void {
    this.append({ type: "TurnSlept" });
    this.life.end();
  }

  /** Ends the turn in this tick. Only the first call has an effect. */
  end(ending: TurnEnd): void {
    if (this.life.ended) return;
    this.ending = ending;
    this.life.end(ending.reason === "cancelled" || ending.reason === "failed" ? new Interrupt(ending) : undefined);
  }

  /** Every way in which a turn can end comes through here, `stopSync` too. All the events go into one commit. */
  #close(): void {
    const { log, runtime, id } = this;
    this.ending ??= interruptionOf(this.life);
    const { ending } = this;
    if (!ending) return;
    const { reason } = ending;
    for (const phase of this.phases) for (const close of phase.requests) close();
    const { events = [], usage } = this.request?.settle(reason === "cancelled") ?? {};
    log.append(events, id);
    const open = usage && openReply(log.state);
    if (open) log.append([{ type: "UsageCounted", requestId: open.requestId, usage }], id);
    if (reason !== "waiting") log.append(closedCallEvents(log.state, WHY_CLOSED[reason]), id);
    for (const phase of this.phases) {
      try {
        phase.finish([], id);
      } catch (error) {
        runtime.report("store_write_failed", { turn: id, cause: describeCause(error) });
      }
    }
    const agent = runtime.loadedAgent;
    const batch: NewEvent[] = agent && this.state.steps === 0 ? boundWindow(agent, log.state.window) : [];
    if (reason === "cancelled") batch.push({ type: "Cancelled" });
    syncAgentConfig(runtime);
    batch.push(...stoppingEvents(id, ending, addUsage(this.state.usage, open ? undefined : usage)));
    log.append(batch, id);
  }
}
