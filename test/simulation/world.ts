import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { WATCHDOG_MS } from "../../src/common/limits.ts";
import { execute } from "../../src/conversation/commands.ts";
import { Runner } from "../../src/conversation/runner.ts";
import { type AgentEvent, TurnlogError } from "../../src/index.ts";
import { type Commit, MemoryJournal } from "../../src/log/journal.ts";
import { Outside, simulatedAgent } from "./agent.ts";
import { wait } from "./clock.ts";
import type { Script } from "./script.ts";

const ALARM_RETRY_MS = 2_000;

/** The process dies at this commit: just before it is written, or once it is but before anyone hears of it. */
export interface Crash {
  commit: number;
  written: boolean;
}

/** One conversation with its storage, its alarm and its clients. After a crash only a request or the alarm wakes it. */
export class World {
  readonly script: Script;
  readonly outside = new Outside();
  readonly journal = new MemoryJournal();
  /** Ids whose acceptance a client has heard of, and answers likewise. */
  readonly acknowledged = new Set<string>();
  readonly answered = new Set<string>();
  /** Stored events that a follower was sent. */
  readonly published: AgentEvent[] = [];
  readonly chat = new Verbs((verb, input, user) => execute(this.wake(), verb, input, user));
  commits = 0;
  readonly #crashes: Crash[];
  #runner: Runner | undefined;
  #alarm: ReturnType<typeof setTimeout> | undefined;

  constructor(script: Script, crashes: Crash[]) {
    this.script = script;
    this.#crashes = crashes;
  }

  wake(): Runner {
    if (this.#runner && !this.#runner.log.closed.aborted) return this.#runner;
    const { journal } = this;
    let crash: Crash | undefined;
    const runner: Runner = new Runner({
      owner: "owner",
      conversationId: "simulated",
      journal: {
        append: (commit: Commit) => {
          const index = this.commits++;
          crash = this.#crashes.find((planned) => planned.commit === index);
          if (crash && !crash.written) throw new Error("Crashed");
          const snapshot = index % this.script.snapshotEvery === 0 ? JSON.stringify(runner.log.state) : undefined;
          journal.append({ ...commit, snapshot });
        },
        sync: () => {
          if (crash) throw new Error("Crashed");
          return this.script.hookDelayMs > 0 ? wait(1).then(() => {}) : Promise.resolve();
        },
        commitAt: (seq) => journal.commitAt(seq),
        find: (key) => journal.find(key),
        snapshot: () => journal.snapshot(),
      },
      loadAgent: () => attach(simulatedAgent(this.script, this.outside), runner),
      committed: () => this.#arm(runner),
      waitUntil() {},
      async erase() {},
    });
    runner.log.feed.subscribers.add({
      push: (events) => this.published.push(...events.filter(({ seq }) => seq)),
      close() {},
    });
    this.#runner = runner;
    return runner;
  }

  /** Starts each action at its time, without waiting for those before. */
  async play(): Promise<void> {
    const sent: { id: string; content: string }[] = [];
    const work: Promise<void>[] = [];
    for (const [index, { kind, afterMs, pick }] of this.script.actions.entries()) {
      if (afterMs > 0) await wait(afterMs);
      const message = { id: `m${index}`, content: `message ${index}` };
      const earlier = sent[pick % sent.length] ?? message;
      const { chat } = this;
      const accepted = ({ turn }) => this.acknowledged.add(turn);
      const at = Date.now() + 40 * pick;
      const actions = {
        send: () => chat.send(message).then(accepted),
        duplicate: () => chat.send(earlier).then(accepted),
        steer: () => chat.steer(message).then(accepted),
        notice: () => chat.notify(message.content, message.id),
        schedule: () => chat.send({ ...message, at }).then(accepted),
        cancel: () => chat.cancel(),
        cancelOne: () => chat.cancel({ turn: earlier.id }),
        answer: () => this.#answer(pick),
        regenerate: () => chat.regenerate({ id: message.id }).then(accepted),
        edit: () => chat.regenerate({ ...message, messageId: earlier.id }).then(accepted),
        step: () => chat.step({ id: message.id }).then(accepted),
      };
      if (kind === "send") sent.push(message);
      work.push(this.retrying(actions[kind]));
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
      await this.retrying(() => this.chat.answer(id, answer).then(() => this.answered.add(id)));
    }
  }

  /** A client sends a request again if its server died. A refusal is an answer, but any other exception is a fault. */
  async retrying(request: () => Promise<unknown>): Promise<void> {
    try {
      await request();
    } catch (error) {
      if (!(error instanceof TurnlogError)) throw error;
      if (error.code === "unavailable") await wait(3).then(() => this.retrying(request));
    }
  }

  #arm(runner: Runner): void {
    const { busy, nextAt } = runner.agenda;
    const at = Math.min(busy ? Date.now() + WATCHDOG_MS : Infinity, nextAt ?? Infinity);
    clearTimeout(this.#alarm);
    if (at !== Infinity) this.#alarm = setTimeout(() => this.#ring(), at - Date.now());
  }

  /** An alarm is delivered at least once: if the process dies in its handler, the platform calls that again. */
  #ring(): void {
    const woken = this.wake();
    woken.advance();
    if (woken.log.closed.aborted) setTimeout(() => this.#ring(), ALARM_RETRY_MS);
    else this.#arm(woken);
  }
}
