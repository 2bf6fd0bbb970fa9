import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import type { Client } from "./clients/client.ts";
import { deltasOf, type Reply, type Script } from "./script.ts";
import type { System } from "./systems.ts";
import { Workerd, type WorkerdOptions } from "./workerd.ts";

/** A turn that has ended with the right text. */
export interface Turn {
  text: string;
  firstTokenMs: number;
}

const newId = (): string => randomBytes(4).toString("hex");

/** A conversation in which every reply is checked. */
export class Conversation {
  turns = 0;
  readonly client: Client;
  readonly #sendsHistory: boolean;

  constructor(app: App, id: string) {
    this.client = app.system.connect(app.workerd.url, id);
    this.#sendsHistory = app.system.id !== "limit";
  }

  async turn(reply: Reply, onFirstToken?: (script: Script) => void): Promise<Turn> {
    const script: Script = { ...reply, tag: newId(), earlierTurns: this.#sendsHistory ? this.turns : 0 };
    await this.client.beforeTurn?.();
    const turn: Turn = { text: "", firstTokenMs: 0 };
    const sentAt = performance.now();
    const stuck = setTimeout(() => assert.fail(`No end after 3 minutes: ${JSON.stringify(script)}`), 180_000).unref();
    const sent = this.client.send(JSON.stringify(script), (text) => {
      if (text && !turn.text) {
        turn.firstTokenMs = performance.now() - sentAt;
        onFirstToken?.(script);
      }
      turn.text += text;
    });
    await sent.finally(() => clearTimeout(stuck));
    assert.equal(turn.text, deltasOf(script).join(""));
    this.turns++;
    return turn;
  }
}

/** A system, running in a workerd process of its own. */
export class App {
  readonly system: System;
  readonly workerd = new Workerd();
  readonly #conversations = new Map<string, Conversation>();

  constructor(system: System) {
    this.system = system;
  }

  async start(options: Omit<WorkerdOptions, "hasObject">): Promise<this> {
    await this.workerd.start({ ...options, hasObject: this.system.hasObject });
    return this;
  }

  /** The conversation with this id, or a new one. */
  conversation(id = newId()): Conversation {
    const conversation = this.#conversations.get(id) ?? new Conversation(this, id);
    this.#conversations.set(id, conversation);
    return conversation;
  }

  /** Runs the common paths. By default V8 then has compiled them, and has optimised the code that runs for each delta. */
  async warmUp(turns = 100): Promise<void> {
    for (let count = 0; count < turns / 4; count++) {
      const conversation = this.conversation();
      for (let turn = 0; turn < 4; turn++) await conversation.turn({ deltas: 20 });
    }
    await this.workerd.settle(50);
  }
}
