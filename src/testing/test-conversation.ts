import { type Agent, attach } from "../agent/agent.ts";
import { Verbs } from "../agent/verbs.ts";
import { type MaybePromise, sleep } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { clone, type Json } from "../common/json.ts";
import { InMemory, localLink } from "../hosts/memory/in-memory.ts";
import type { Link } from "../kernel/commands/command.ts";
import { isStopping } from "../kernel/events/event.ts";
import { AgentEvent, type StoredEvent } from "../kernel/events/schema.ts";
import type { User } from "../kernel/events/values.ts";
import { applyBesideWindow } from "../kernel/log/fold.ts";
import { eventsAfter } from "../kernel/log/read.ts";
import { assertRule, assertRules } from "../kernel/log/rules.ts";
import { emptyState } from "../kernel/log/state.ts";
import { Clock } from "./clock.ts";

/** Who a test conversation belongs to. `user` acts unless `as` says otherwise; default: `{ id: "test-user" }`. */
export interface TestConversationOptions {
  user?: User;
  conversationId?: string;
}

type CreateAgent<Output> = (conversation: {
  owner: string;
  conversationId: string;
  agent?: string;
}) => MaybePromise<Agent<Output> | Agent<unknown>>;

/** How long `advanceTime` waits for work that is under way, before it moves on. */
const PATIENCE_MS = 1_000;

/** An owner's conversations in memory, and their clock. */
class Family {
  readonly members = new Map<string, InMemory>();
  readonly clock = new Clock();
  readonly #createAgent: CreateAgent<unknown>;
  readonly #owner: string;

  constructor(createAgent: CreateAgent<unknown>, owner: string) {
    this.#createAgent = createAgent;
    this.#owner = owner;
  }

  member(conversationId: string): InMemory {
    const info = { owner: this.#owner, conversationId };
    const member =
      this.members.get(conversationId) ??
      new InMemory({
        ...info,
        conversations: (id) => (verb, input, user) => this.linkTo(id).run(verb, clone(input), user),
        loadAgent: async (conversation, agent) =>
          attach(await this.#createAgent(agent === undefined ? info : { ...info, agent }), conversation),
      });
    this.members.set(conversationId, member);
    return member;
  }

  linkTo(id: string): Link {
    return localLink(() => this.member(id).conversation, { id, linkTo: (other) => this.linkTo(other) });
  }

  /** Resolves when none of them has work under way, with the time at which the next falls due. */
  async rest(): Promise<number> {
    for (const started = performance.now(); ; ) {
      await sleep(0);
      const all = [...this.members.values()]
        .map(({ conversation }) => conversation)
        .filter(({ log }) => !log.life.ended);
      if (all.every(({ isBusy }) => !isBusy) || performance.now() > started + PATIENCE_MS)
        return Math.min(...all.map(({ agenda }) => agenda.nextAt ?? Infinity));
    }
  }
}

/** A conversation in memory that can be restarted. */
export class TestConversation<Output = Json> extends Verbs<Output> {
  readonly id: string;
  readonly #family: Family;
  readonly #user: User | undefined;

  constructor(family: Family, id: string, user: User | undefined) {
    super(family.linkTo(id), user);
    this.id = id;
    this.#family = family;
    this.#user = user;
  }

  /** Another conversation of the same owner: a sub-agent's, by its `child`, or a fork. */
  conversation(id: string): TestConversation<Output> {
    return new TestConversation(this.#family, id, this.#user);
  }

  /**
   * Does what a deploy or a crash does: drops all that is not stored, aborts what is running, and wakes again with a
   * new agent. Promises that were waiting reject, as requests do; `result(turn)` waits anew.
   */
  restart(): void {
    this.#family.member(this.id).restart();
  }

  /**
   * Lets what is under way finish, then moves the clock, and runs each deadline, schedule and retry at its time.
   * It is `Date` itself that moves, for your code too, until `close`.
   */
  async advanceTime(ms = 0): Promise<void> {
    const family = this.#family;
    const until = Date.now() + ms;
    for (let next = await family.rest(); next <= until || Date.now() < until; next = await family.rest()) {
      family.clock.moveTo(Math.max(Date.now(), Math.min(next, until)));
      for (const member of family.members.values()) member.ring();
    }
  }

  /** All the stored events, private ones included. It throws if they break a rule of the log. */
  log(): StoredEvent[] {
    const events = [...eventsAfter(this.#family.member(this.id).conversation.log.journal, 0)];
    checkLog(events);
    return events;
  }

  /** Stops everything, in sub-agents and forks too, and puts the clock back. */
  close(): void {
    for (const { conversation } of this.#family.members.values())
      conversation.close(new TurnlogError("gone", "The conversation was closed."));
    this.#family.clock.restore();
  }
}

/**
 * Runs an agent as its Durable Object would, but in memory.
 *
 * @example
 * const chat = testConversation(() => new Agent({ model, tools: [refund] }), { user: { id: "customer-1" } });
 * const { pendingCalls } = await chat.userMessage("Refund order 7");
 * chat.restart();
 * await chat.as({ id: "staff-1" }).answer(pendingCalls[0].id, { approved: true });
 */
export function testConversation<Output = Json>(
  createAgent: CreateAgent<Output>,
  { user, conversationId = "test" }: TestConversationOptions = {},
): TestConversation<Output> {
  return new TestConversation(new Family(createAgent, user?.owner ?? user?.id ?? "test-user"), conversationId, user);
}

/**
 * Throws if a whole log, private events included, breaks a rule that every log keeps: events fit the schema and count
 * from 1; one turn runs at a time; a turn has at most one stopping event, and nothing after it; a call has at most one
 * result, and has it before the model or a user speaks again.
 *
 * @example
 * checkLog(await Array.fromAsync(chat.export({ private: true })));
 */
export function checkLog(events: readonly StoredEvent[]): void {
  const state = emptyState();
  const stopped = new Set<string | undefined>();
  for (const [index, event] of events.entries()) {
    const { error } = AgentEvent.safeParse(event);
    assertRule(event, !error, `it fits the schema (${error?.message})`);
    assertRule(event, event.seq === index + 1, "events count from 1");
    assertRule(event, !stopped.has(event.turn), "nothing of a turn follows its stopping event");
    assertRules(state, event, events[index - 1]);
    applyBesideWindow(state, event);
    if (isStopping(event)) stopped.add(event.turn);
  }
}
