import assert from "node:assert/strict";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { type AgentEvent, TurnlogError } from "../../src/index.ts";
import { execute } from "../../src/kernel/commands/dispatch.ts";
import type { Conversation } from "../../src/kernel/conversation.ts";
import { Follower } from "../../src/kernel/log/follower.ts";
import type { MemoryJournal } from "../../src/kernel/log/journal.ts";
import { childAgent, Lasting, Outside, shelf, simulatedAgent } from "./agent.ts";
import { wait } from "./clock.ts";
import { type Crash, Place } from "./place.ts";
import type { Script } from "./script.ts";

/** A conversation until it is erased, and what has been seen of it. */
export class Era {
  readonly outside = new Outside();
  readonly journal: MemoryJournal;
  /** The messages, answers and store writes whose acceptance a client has heard of. */
  readonly acknowledged = new Set<string>();
  readonly answered = new Set<string>();
  readonly put = new Set<string>();
  /** A follower that keeps up, and one that reads only now and then. Both resume from their cursors. */
  readonly followers = [0, 30].map((pauseMs) => ({ pauseMs, cursor: "0", events: [] as AgentEvent[] }));
  seenAtErasure: string | undefined;

  constructor(journal: MemoryJournal) {
    this.journal = journal;
  }

  get seen(): string {
    const { requests, effects, turnEnds } = this.outside;
    return [requests.length, effects.length, turnEnds.length].join();
  }
}

/** One conversation with its clients and its descendants. */
export class World {
  readonly script: Script;
  readonly crashes: Crash[];
  readonly faults: unknown[] = [];
  readonly root = new Place(this, "simulated");
  readonly children = new Map<string, Place>();
  readonly eras = [new Era(this.root.journal)];
  readonly lasting = new Lasting();
  readonly chat = new Verbs({ run: (verb, input, user) => execute(this.wake(), verb, input, user) });
  commits = 0;
  #sent = 0;

  constructor(script: Script, crashes: Crash[]) {
    this.script = script;
    this.crashes = crashes;
    this.root.onWake = (conversation) => {
      for (const follower of this.era.followers)
        follow(conversation, follower).catch((error) => this.faults.push(error));
    };
    this.root.onErase = () => {
      this.era.seenAtErasure = this.era.seen;
      this.eras.push(new Era(this.root.journal));
    };
  }

  get era(): Era {
    return this.eras.at(-1);
  }

  wake(): Conversation {
    return this.root.wake();
  }

  agentFor(_: Place, conversation: Conversation, name: string | undefined) {
    const { script, lasting } = this;
    return attach(
      name ? childAgent(script, lasting, name) : simulatedAgent(script, this.era.outside, lasting),
      conversation,
    );
  }

  /** The way between conversations, which loses, repeats and delays what is sent. */
  readonly conversations = (id: string) => async (verb, input, user) => {
    if (id !== this.root.id && !this.children.has(id)) this.children.set(id, new Place(this, id));
    const deliver = () => execute((this.children.get(id) ?? this.root).wake(), verb, structuredClone(input), user);
    const mishap = this.script.mishaps?.[this.#sent++];
    await wait(mishap === "slow" ? 60 : 1);
    if (mishap === "again" || mishap === "overtaken")
      void wait(mishap === "again" ? 30 : 5_000)
        .then(deliver)
        .catch(() => {});
    const output = mishap === "lost" || mishap === "overtaken" ? undefined : await deliver();
    if (!output || mishap === "unanswered") throw new TurnlogError("unavailable", "Lost");
    return structuredClone(output);
  };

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
        answerAll: async (era) => {
          const { pendingCalls } = await this.chat.state();
          await this.chat.answerAll(Object.fromEntries(pendingCalls.map((call) => [call.id, answerTo(call, pick)])));
          for (const { id } of pendingCalls) era.answered.add(id);
        },
        regenerate: (era) => accepted(era, chat.regenerate({ id: message.id })),
        edit: (era) => accepted(era, chat.regenerate({ ...message, messageId: earlier.id })),
        step: (era) => accepted(era, chat.step({ id: message.id })),
        put: (era) => this.chat.setStore(shelf, [message.id]).then(() => era.put.add(message.id)),
        erase: () => this.chat.erase(),
        report: () => this.#report(pick),
        cancelCall: async () => chat.cancel({ call: (await chat.state()).suspendedCalls.at(-pick % 2)?.id ?? "none" }),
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
    for (const call of chosen)
      await this.request((era) =>
        this.chat.answer(call.id, answerTo(call, pick)).then(() => era.answered.add(call.id)),
      );
  }

  /** The work of each job that has been set going ends, or of one. */
  async #report(pick: number): Promise<void> {
    for (const { conversationId, toolCallId } of this.lasting.jobs.slice(pick === 0 ? -1 : 0)) {
      const place = this.children.get(conversationId) ?? this.root;
      const report = pick === 1 ? { progress: 1 } : { result: "from the job" };
      if (report.result) this.lasting.reported.add(toolCallId);
      await this.request(() => execute(place.wake(), "answer", { toolCallId, ...report }, undefined));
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
}

const answerTo = ({ kind }, pick: number) =>
  kind === "approval" ? { approved: pick !== 1 } : { result: "from outside" };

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
