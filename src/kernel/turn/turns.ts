import { closedCallEvents } from "../ending.ts";
import type { Desc, Stop } from "../events/schema.ts";
import { dequeueEvents } from "../inbox/inbox.ts";
import { turnKey } from "../log/journal.ts";
import { type NewEvent, type PlacedEvent, placed } from "../log/log.ts";
import type { Queued, TurnState } from "../log/state.ts";
import type { Phase } from "../phase/phase.ts";
import { runTurn } from "./loop.ts";
import type { ReplyMiddleware } from "./model-call.ts";
import { Turn, type TurnRuntime } from "./turn.ts";

type Starter = TurnRuntime & { readonly features: { readonly aroundReply: readonly ReplyMiddleware[] } };

interface Start {
  /** What leads up to the turn, and the phase of the arrival that asked for it. */
  before?: NewEvent[];
  phase?: Phase;
  /** An edited message. It follows the phase's writes, so that going back to it keeps them. */
  message?: Desc<"UserMessage">;
  /** The turn calls no model. */
  stop?: Stop;
}

/** Starts a conversation's turns, and knows which one is in memory. */
export class Turns {
  readonly #runtime: Starter;
  #turn: Turn | undefined;
  /** The turn that was last seen asleep. Taking it up is no restart. */
  #sleeper: TurnState | undefined;

  constructor(runtime: Starter) {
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

  /** The running turn. For one that a restart interrupted, this counts the restart and sets nothing going. */
  turnOf(state: TurnState): Turn {
    if (this.#turn?.state === state) return this.#turn;
    this.#turn = new Turn(this.#runtime, state);
    if (this.#sleeper !== state) this.#turn.countRestart();
    this.#sleeper = undefined;
    return this.#turn;
  }

  /** Starts the turn that goes on from the one that waited. */
  continueWaiting(id: string, { body, ...start }: Start & Pick<Queued, "body"> = {}): void {
    const { waiting } = this.#runtime.log.state;
    this.start(
      id,
      { trigger: "answers", continues: waiting?.id, user: waiting?.user, body: body ?? waiting?.body },
      start,
    );
  }

  /** Sets the log's turn going, unless it already is. */
  resume(state: TurnState): void {
    if (this.#turn?.state !== state) this.#run(this.turnOf(state));
  }

  /** Call it when the running turn goes to sleep. */
  slept(): void {
    [this.#sleeper, this.#turn] = [this.#runtime.log.state.turn, undefined];
  }

  startFromQueue(message: Queued): void {
    const { log } = this.#runtime;
    const { turn, waiting, queue } = log.state;
    if (turn) return;
    // A message is only due behind calls that wait once it has waited for a day. They belong to no running turn.
    if (waiting) log.append(closedCallEvents(log.state, "another message had waited behind it for a day"));
    const { messageId: id, user, stop, seq, at, digest, series, job, body } = message;
    const notices = queue.filter((queued) => queued.kind === "diagnostics" && queued.seq < seq);
    const before = [...notices, message].flatMap((queued) => dequeueEvents(queued, id));
    this.start(
      id,
      { trigger: "message", user, digest: at === undefined ? undefined : digest, series, body, byJob: job && true },
      { before, stop },
    );
  }

  #run(turn: Turn): void {
    this.#turn = turn;
    void this.#runtime.detach("turn", async () => {
      await runTurn(turn, this.#runtime.features.aroundReply);
      if (this.#turn === turn) this.#turn = undefined;
      this.#runtime.advance();
      // After a cancel the provider's connection closes first, and the commit follows when the event loop turns.
      // So does the next turn's request leave first.
      if (turn.ending?.reason !== "cancelled" && !this.#runtime.log.state.turn) void this.#runtime.log.commit();
    });
  }
}
