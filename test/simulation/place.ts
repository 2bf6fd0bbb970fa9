import { WATCHDOG_MS } from "../../src/common/limits.ts";
import { FEATURES } from "../../src/features/index.ts";
import { Alarm } from "../../src/hosts/cloudflare/object/alarm.ts";
import { Conversation } from "../../src/kernel/conversation.ts";
import type { Host } from "../../src/kernel/host.ts";
import { type Commit, MemoryJournal } from "../../src/kernel/log/journal.ts";
import { wait } from "./clock.ts";
import type { Script } from "./script.ts";

const ALARM_RETRY_MS = 2_000;

/** Long enough for a request to the model, its reply and the calls in it. */
const UNCONFIRMED_MS = 12;

/**
 * The process dies at this commit: just before it is written, or once it is but before anyone hears of it. If it is
 * `unconfirmed`, the process runs on for a while, and then the commit is lost with all that followed.
 */
export interface Crash {
  commit: number;
  written: boolean | "unconfirmed";
}

/** What all the conversations of one history share. */
interface Surroundings {
  script: Script;
  crashes: Crash[];
  commits: number;
  /** What went wrong where nothing could throw it. */
  faults: unknown[];
  conversations: Host["conversations"];
  agentFor(place: Place, conversation: Conversation, name: string | undefined);
}

/** One conversation's storage and alarm. After a crash only a request or the alarm wakes it. */
export class Place {
  readonly id: string;
  journal = new MemoryJournal();
  onWake = (_: Conversation) => {};
  onErase = () => {};
  readonly #world: Surroundings;
  #awake: { conversation: Conversation; alarm: Alarm } | undefined;
  #alarm: { at: number; timer: ReturnType<typeof setTimeout> } | undefined;

  constructor(world: Surroundings, id: string) {
    this.#world = world;
    this.id = id;
  }

  wake(): Conversation {
    if (this.#awake && !this.#awake.conversation.log.life.ended) return this.#awake.conversation;
    const world = this.#world;
    const { journal } = this;
    let crash: Crash | undefined;
    let isErasing = false;
    /** What has been written since an unconfirmed commit, and the promise that it never keeps. */
    let doomed: { journal: MemoryJournal; fromSeq: number; death: Promise<void> } | undefined;
    const conversation: Conversation = new Conversation(
      {
        owner: "owner",
        conversationId: this.id,
        conversations: world.conversations,
        journal: {
          append: (commit: Commit) => {
            if (journal !== this.journal) world.faults.push(new Error("an erased conversation writes nothing"));
            const index = world.commits++;
            crash ??= world.crashes.find((planned) => planned.commit === index);
            // The object drops the old tables and writes the remnant in one transaction. erasure.test.ts kills it there.
            if (crash && commit.text.includes('"Erased"')) crash = { ...crash, written: true };
            if (crash?.written === false) throw new Error("Crashed");
            if (crash?.written === "unconfirmed") {
              const death = doomed?.death ?? wait(UNCONFIRMED_MS).then(() => Promise.reject(new Error("Crashed")));
              doomed ??= { journal: new MemoryJournal(), fromSeq: JSON.parse(commit.text)[0].seq, death };
              return doomed.journal.append(commit);
            }
            const snapshot =
              index % world.script.snapshotEvery === 0 ? JSON.stringify(conversation.log.state) : commit.snapshot;
            journal.append({ ...commit, snapshot });
          },
          sync: () => {
            if (doomed) return doomed.death;
            this.#checkAlarm(conversation);
            if (crash) throw new Error("Crashed");
            return world.script.hookDelayMs > 0 ? wait(1).then(() => {}) : Promise.resolve();
          },
          commitAt: (seq) => (doomed && seq >= doomed.fromSeq ? doomed.journal : journal).commitAt(seq),
          find: (key) => doomed?.journal.find(key) ?? journal.find(key),
          snapshot: () => journal.snapshot(),
        },
        loadAgent: (name) => world.agentFor(this, conversation, name),
        committed: (agenda, wroteSnapshot) => alarm.follow(agenda, wroteSnapshot),
        waitUntil() {},
        erase: async (remnant) => {
          isErasing = true;
          this.#setAlarm(undefined);
          this.journal = new MemoryJournal();
          this.onErase();
          await this.wake().eraser.inherit(remnant);
        },
      },
      FEATURES,
    );
    const { life } = conversation.log;
    // Like any write, a change of the alarm is lost once the process that makes it has died.
    const set = (at?: number) => life.ended || doomed || this.#setAlarm(at);
    const alarm = new Alarm({ setAlarm: set, deleteAlarm: set }, conversation.agenda);
    life.onEnd(() =>
      queueMicrotask(() => crash || isErasing || world.faults.push(new Error("the log broke by itself"))),
    );
    this.#awake = { conversation, alarm };
    this.onWake(conversation);
    return conversation;
  }

  /** The process may die after any commit, so each must leave an alarm for all the work that it leaves. */
  #checkAlarm({ log: { state } }: Conversation): void {
    const messages =
      state.waiting || state.turn?.asleep ? [] : state.queue.filter(({ kind }) => kind !== "diagnostics");
    const times = [
      state.turn && !state.turn.asleep ? 0 : Infinity,
      ...state.jobs.flatMap(({ deadline, reportSeq, toolCall }) =>
        reportSeq || state.open.some(({ parent }) => parent === toolCall.id) ? [] : deadline,
      ),
      ...messages.map(({ at = 0 }) => at),
      ...state.outbox.map(({ dueAt }) => dueAt),
    ];
    const latest = Math.max(Math.min(...times), Date.now() + WATCHDOG_MS);
    if ((this.#alarm?.at ?? Infinity) > latest) this.#world.faults.push(new Error("work that is left has an alarm"));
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
    // The handler counts as done only once what it wrote is confirmed.
    const done = () => this.#alarm === retry && !conversation.log.life.ended && this.#setAlarm(undefined);
    conversation.log.durable().then(done, () => {});
  }
}
