import assert from "node:assert/strict";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { WATCHDOG_MS } from "../../src/common/limits.ts";
import { execute } from "../../src/conversation/commands.ts";
import { Conversation } from "../../src/conversation/conversation.ts";
import { type AgentEvent, TurnlogError } from "../../src/index.ts";
import { Follower } from "../../src/log/follower.ts";
import { type Commit, MemoryJournal } from "../../src/log/journal.ts";
import { Alarm } from "../../src/worker/object/alarm.ts";
import { Outside, shelf, simulatedAgent } from "./agent.ts";
import { wait } from "./clock.ts";
import type { Script } from "./script.ts";

const ALARM_RETRY_MS = 2_000;

/** The process dies at this commit: just before it is written, or once it is but before anyone hears of it. */
export interface Crash {
  commit: number;
  written: boolean;
}

/** A conversation until it is erased, and what has been seen of it. */
export class Era {
  readonly outside = new Outside();
  readonly journal = new MemoryJournal();
  /** The messages, answers and store writes whose acceptance a client has heard of. */
  readonly acknowledged = new Set<string>();
  readonly answered = new Set<string>();
  readonly put = new Set<string>();
  /** A follower that keeps up, and one that reads only now and then. Both resume from their cursors. */
  readonly followers = [0, 30].map((pauseMs) => ({ pauseMs, cursor: "0", events: [] as AgentEvent[] }));
  seenAtErasure: string | undefined;

  get seen(): string {
    const { requests, effects, turnEnds } = this.outside;
    return [requests.length, effects.length, turnEnds.length].join();
  }
}

/** One conversation with its storage, its alarm and its clients. After a crash only a request or the alarm wakes it. */
export class World {
  readonly script: Script;
  readonly eras = [new Era()];
  readonly chat = new Verbs({ run: (verb, input, user) => execute(this.wake(), verb, input, user) });
  /** What went wrong where nothing could throw it. */
  readonly faults: unknown[] = [];
  commits = 0;
  readonly #crashes: Crash[];
  #awake: { conversation: Conversation; alarm: Alarm } | undefined;
  #alarm: { at: number; timer: ReturnType<typeof setTimeout> } | undefined;

  constructor(script: Script, crashes: Crash[]) {
    this.script = script;
    this.#crashes = crashes;
  }

  get era(): Era {
    return this.eras.at(-1);
  }

  wake(): Conversation {
    if (this.#awake && !this.#awake.conversation.log.life.ended) return this.#awake.conversation;
    const { era } = this;
    const { journal } = era;
    let crash: Crash | undefined;
    const conversation: Conversation = new Conversation({
      owner: "owner",
      conversationId: "simulated",
      journal: {
        append: (commit: Commit) => {
          if (era !== this.era) this.faults.push(new Error("an erased conversation writes nothing"));
          const index = this.commits++;
          crash = this.#crashes.find((planned) => planned.commit === index);
          if (crash && !crash.written) throw new Error("Crashed");
          const snapshot = index % this.script.snapshotEvery === 0 ? JSON.stringify(conversation.log.state) : undefined;
          journal.append({ ...commit, snapshot });
        },
        sync: () => {
          this.#checkAlarm(conversation);
          if (crash) throw new Error("Crashed");
          return this.script.hookDelayMs > 0 ? wait(1).then(() => {}) : Promise.resolve();
        },
        commitAt: (seq) => journal.commitAt(seq),
        find: (key) => journal.find(key),
        snapshot: () => journal.snapshot(),
      },
      loadAgent: () => attach(simulatedAgent(this.script, era.outside), conversation),
      committed: (agenda, wroteSnapshot) => alarm.follow(agenda, wroteSnapshot),
      waitUntil() {},
      erase: async () => {
        this.#setAlarm(undefined);
        era.seenAtErasure = era.seen;
        this.eras.push(new Era());
      },
    });
    const { life } = conversation.log;
    // Like any write, a change of the alarm is lost once the process that makes it has died.
    const set = (at?: number) => life.ended || this.#setAlarm(at);
    const alarm = new Alarm({ setAlarm: set, deleteAlarm: set }, conversation.agenda);
    life.onEnd(() => crash || life.reason.code === "gone" || this.faults.push(new Error("the log broke by itself")));
    for (const follower of era.followers) follow(conversation, follower).catch((error) => this.faults.push(error));
    this.#awake = { conversation, alarm };
    return conversation;
  }

  /** Starts each action at its time, without waiting for those before. */
  async play(): Promise<void> {
    const sent: { id: string; content: string }[] = [];
    const work: Promise<void>[] = [];
    for (const [index, { kind, afterMs, pick, user }] of this.script.actions.entries()) {
      if (afterMs > 0) await wait(afterMs);
      const message = { id: `m${index}`, content: `message ${index} by ${user}` };
      const earlier = sent[pick % sent.length] ?? message;
      const chat = this.chat.as({ id: user, owner: "owner" });
      const accepted = (era: Era, receipt) => receipt.then(({ turn }) => era.acknowledged.add(turn));
      const at = Date.now() + 40 * pick;
      const actions = {
        send: (era) => accepted(era, chat.send(message)),
        duplicate: (era) => accepted(era, this.chat.as({ id: earlier.content.split(" ").at(-1) }).send(earlier)),
        steer: (era) => accepted(era, chat.steer(message)),
        notice: () => this.chat.notify(message.content, message.id),
        schedule: (era) => accepted(era, chat.send({ ...message, at })),
        cancel: () => chat.cancel(),
        cancelOne: () => chat.cancel({ turn: earlier.id }),
        answer: () => this.#answer(pick),
        regenerate: (era) => accepted(era, chat.regenerate({ id: message.id })),
        edit: (era) => accepted(era, chat.regenerate({ ...message, messageId: earlier.id })),
        step: (era) => accepted(era, chat.step({ id: message.id })),
        put: (era) => this.chat.setStore(shelf, [message.id]).then(() => era.put.add(message.id)),
        erase: () => this.chat.erase(),
      };
      if (kind === "send") sent.push(message);
      work.push(this.request(actions[kind]));
      work.at(-1)?.catch(() => {});
    }
    await Promise.all(work);
  }

  /** Answers every waiting call, or one. */
  async #answer(pick: number): Promise<void> {
    const { pendingCalls } = await this.chat.state();
    const chosen = pick === 0 ? pendingCalls.slice(0, 1) : pendingCalls;
    for (const { id, kind } of chosen) {
      const answer = kind === "approval" ? { approved: pick !== 1 } : { result: "from outside" };
      await this.request((era) => this.chat.answer(id, answer).then(() => era.answered.add(id)));
    }
  }

  /** A client may send a request again if its server died. A refusal is an answer, but any other exception is a fault. */
  async request(make: (era: Era) => Promise<unknown>): Promise<void> {
    try {
      await make(this.era);
    } catch (error) {
      if (!(error instanceof TurnlogError)) throw error;
      if (error.code === "unavailable" && this.script.retries) await wait(3).then(() => this.request(make));
    }
  }

  /** The process may die after any commit, so each must leave an alarm for all the work that it leaves. */
  #checkAlarm({ log: { state } }: Conversation): void {
    const messages = state.waiting ? [] : state.queue.filter(({ kind }) => kind !== "diagnostics");
    const times = [
      state.turn ? 0 : Infinity,
      ...messages.map(({ at = 0 }) => at),
      ...state.outbox.map(({ dueAt }) => dueAt),
    ];
    const latest = Math.max(Math.min(...times), Date.now() + WATCHDOG_MS);
    if ((this.#alarm?.at ?? Infinity) > latest) this.faults.push(new Error("work that is left has an alarm"));
  }

  #setAlarm(at: number | undefined): void {
    clearTimeout(this.#alarm?.timer);
    this.#alarm = at === undefined ? at : { at, timer: setTimeout(() => this.#ring(), at - Date.now()) };
  }

  /** An alarm is delivered at least once: if the process dies in its handler, the platform calls that again. */
  #ring(): void {
    const conversation = this.wake();
    this.#setAlarm(Date.now() + ALARM_RETRY_MS);
    const retry = this.#alarm;
    this.#awake.alarm.ring(conversation);
    if (this.#alarm === retry && !conversation.log.life.ended) this.#setAlarm(undefined);
  }
}

async function follow({ log }: Conversation, seen: Era["followers"][number]): Promise<void> {
  const follower = new Follower(log, { after: seen.cursor });
  while (!follower.ended) {
    for (const { event, cursor } of follower.take()) {
      assert.ok(!event.seq || log.journal.commitAt(event.seq), "what is sent is stored");
      if (event.seq) seen.events.push(event);
      seen.cursor = cursor;
    }
    await follower.ready();
    if (seen.pauseMs > 0) await wait(seen.pauseMs);
  }
}
