import { closedCallEvents } from "../ending.ts";
import type { Desc, Stop } from "../events/schema.ts";
import { dequeueEvents } from "../inbox/queue.ts";
import { turnKey } from "../log/journal.ts";
import { type NewEvent, type PlacedEvent, placed } from "../log/log.ts";
import type { Queued, TurnState } from "../log/state.ts";
import type { Phase } from "../phase/phase.ts";
import { runTurn } from "./loop.ts";
import { Turn, type TurnRuntime } from "./turn.ts";

// This brings the declarations in that file into every program, also one that does not import `toolSearch`.
export type { DeferredTools } from "./deferred.ts";

interface Start {
  /** The events that lead up to the turn. */
  before?: NewEvent[];
  /** The phase that checked the input which asked for the turn. */
  phase?: Phase;
  /** An edited message. It is stored after the phase's writes, so that a rewind to the message keeps those writes. */
  message?: Desc<"UserMessage">;
  /** If this is set, the turn stops without calling the model. */
  stop?: Stop;
}

/** Starts a conversation's turns, and knows which one is in memory. */
export class Turns {
  readonly #runtime: TurnRuntime;
  #turn: Turn | undefined;
  /** The turn that was last seen asleep. Resuming that turn does not count as a restart. */
  #sleeper: TurnState | undefined;

  constructor(runtime: TurnRuntime) {
    this.#runtime = runtime;
    if (runtime.log.state.turn?.asleep) this.slept();
  }

  /** The one way that a turn begins. */
  start(id: string, opening: Omit<Desc<"PreConversation">, "type">, start: Start = {}): void {
    const { log } = this.#runtime;
    const { before = [], phase, message, stop = phase?.stop } = start;
    const first = before.map(placed);
    const last: PlacedEvent[] = [
      ...(message ? [{ desc: message }] : []),
      { desc: { type: "PreConversation", ...opening } },
    ];
    if (stop) last.push({ desc: { type: "StopRequested", ...stop } });
    // The id of a queued message is stored already.
    if (opening.trigger !== "message") Object.assign(first[0] ?? last[0] ?? {}, { key: turnKey(id) });
    if (phase) phase.finish(first, id);
    else log.append(first, id);
    log.append(last, id);
    if (log.state.turn) this.#run(new Turn(this.#runtime, log.state.turn));
  }

  /** Returns the running turn. If a restart interrupted the turn, this counts the restart, but does not run it. */
  turnOf(state: TurnState): Turn {
    if (this.#turn?.state === state) return this.#turn;
    this.#turn = new Turn(this.#runtime, state);
    if (this.#sleeper !== state) this.#turn.countRestart();
    this.#sleeper = undefined;
    return this.#turn;
  }

  /** Starts the turn that continues the one that ended as waiting. */
  continueWaiting(id: string, { body, byJob, ...start }: Start & Pick<TurnState, "body" | "byJob"> = {}): void {
    const { waiting } = this.#runtime.log.state;
    this.start(
      id,
      { trigger: "answers", continues: waiting?.id, user: waiting?.user, body: body ?? waiting?.body, byJob },
      start,
    );
  }

  /** Runs the turn that the fold has, unless that turn is already running in memory. */
  resume(state: TurnState): void {
    if (this.#turn?.state !== state) this.#run(this.turnOf(state));
  }

  /** Call it when the running turn goes to sleep. */
  slept(): void {
    [this.#sleeper, this.#turn] = [this.#runtime.log.state.turn, undefined];
  }

  /** Starts the turn of a queued message, unless another turn is running. */
  startFromQueue(message: Queued): void {
    const { log, features } = this.#runtime;
    const { turn, waiting, queue } = log.state;
    if (turn) return;
    // While calls wait for an answer, a message falls due only after it has waited for a day. It then closes them.
    if (waiting) log.append(closedCallEvents(log.state, "another message had waited behind it for a day"));
    const { messageId: id, user, stop, seq, at, digest, job, body } = message;
    const notices = queue.filter((queued) => queued.kind === "diagnostics" && queued.seq < seq);
    const before = [...notices, message].flatMap((queued) => dequeueEvents(queued, id));
    const opening = {
      trigger: "message",
      user,
      digest: at === undefined ? undefined : digest,
      body,
      byJob: job && true,
    } as const;
    for (const openTurn of features.openTurn) Object.assign(opening, openTurn(message));
    this.start(id, opening, { before, stop });
  }

  #run(turn: Turn): void {
    this.#turn = turn;
    void this.#runtime.detach("turn", async () => {
      await runTurn(turn);
      if (this.#turn === turn) this.#turn = undefined;
      this.#runtime.advance();
      // A commit blocks outgoing I/O. After a cancel, or if the next turn has started, it is left to the next tick of the
      // event loop, so that the provider's connection is closed, or the next request is sent, first.
      if (turn.ending?.reason !== "cancelled" && !this.#runtime.log.state.turn) void this.#runtime.log.commit();
    });
  }
}
