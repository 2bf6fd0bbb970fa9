import { describeCause, report } from "../../common/error.ts";
import type { Definition } from "../../definition/definition.ts";
import type { Tool } from "../../definition/tool.ts";
import type { EventDesc, StoredEvent } from "../../events/schema.ts";
import type { Usage } from "../../events/values.ts";
import { addUsage } from "../../events/values.ts";
import type { Log } from "../../log/log.ts";
import type { Turn } from "../../log/state.ts";
import type { Runner } from "../runner.ts";
import { closeCalls, type Ending, stageStopping } from "./ending.ts";
import { Scope, TurnEnded } from "./scope.ts";

/** A model request whose outcome is not yet in the log. */
export interface OpenRequest {
  /** Stages what is to be kept of the reply, and gives any usage that no event carries. */
  settle(cancelled: boolean): Usage | undefined;
}

const WHY_CLOSED = {
  cancelled: "the turn was cancelled",
  failed: "the turn failed",
  stopped: "the turn was stopped",
  completed: "the turn ended",
  maxStep: "the turn ended",
} as const;

/** The part of a running turn that lives in memory. A restart loses it, and the log is enough to make another. */
export class Run extends Scope {
  readonly log: Log;
  /** The fold's own record of the turn. */
  readonly turn: Turn;
  request: OpenRequest | undefined;
  /** The tools of the latest step. */
  tools: ReadonlyMap<string, Tool> | undefined;
  /** As `onBeforeStep` last left it. */
  maxStep: number | undefined;
  ending: Ending | undefined;

  constructor(runner: Runner, turn: Turn) {
    super(runner, turn.id, turn.user);
    this.log = runner.log;
    this.turn = turn;
    this.eventTurn = turn.id;
    this.step = turn.steps;
  }

  get agent(): Definition {
    return this.runner.agent;
  }

  stage(desc: EventDesc, id?: string): StoredEvent {
    this.check();
    return this.log.stage(desc, { turn: this.turnId, id });
  }

  /** Resolves when all that is staged is durable. Call it before anything that the outside world can notice. */
  async commit(): Promise<void> {
    await this.log.commit();
    this.check();
  }

  /** Every way out of a turn comes through here. It waits for nothing, and only the first call counts. */
  end(ending: Ending): void {
    if (this.ended) return;
    const { log, turnId } = this;
    const { reason } = ending;
    this.ending = ending;
    const interrupts = reason === "cancelled" || reason === "failed" || this.halt;
    this.close(interrupts ? new TurnEnded(`The turn ${reason === "failed" ? "failed" : `was ${reason}`}.`) : undefined);

    const unlogged = this.request?.settle(reason === "cancelled");
    if (reason !== "waiting") closeCalls(log, turnId, WHY_CLOSED[reason]);
    for (const phase of this.phases) {
      try {
        phase.end();
      } catch (error) {
        report("store_write_failed", { turn: turnId, cause: describeCause(error) });
      }
    }
    if (reason === "cancelled") log.stage({ type: "Cancelled" }, { turn: turnId });
    this.runner.logTurnEndWatch();
    stageStopping(this.runner, turnId, ending, addUsage(this.turn.usage, unlogged));
  }

  override requestStop(stop: { detail?: string }): void {
    if (!this.ended && !this.turn.stop) this.stage({ type: "StopRequested", ...stop });
  }

  protected override halted(): void {
    this.end({ reason: "stopped", detail: this.halt?.detail });
    this.runner.moveOn();
  }
}

/** The best guess for a request that a restart cut off: its input was counted, and nothing is known of its output. */
export function lostUsage({ turn, loaded }: Log["state"]): Usage | undefined {
  if (turn?.requestTokens === undefined) return undefined;
  return { inputTokens: turn.requestTokens, outputTokens: 1, model: loaded.model, estimated: true };
}
