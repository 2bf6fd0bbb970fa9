import { type Agent, attach } from "../agent/agent.ts";
import { Verbs } from "../agent/verbs.ts";
import { type MaybePromise, sleep } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { clone, type Json } from "../common/json.ts";
import type { Link } from "../features/link.ts";
import { InMemory, localLink } from "../hosts/memory/in-memory.ts";
import { isStopping } from "../kernel/events/event.ts";
import { AgentEvent, type StoredEvent } from "../kernel/events/schema.ts";
import type { User } from "../kernel/events/values.ts";
import { applyBesideWindow } from "../kernel/log/fold.ts";
import { eventsAfter } from "../kernel/log/read.ts";
import { assertRule, assertRules } from "../kernel/log/rules.ts";
import { emptyState } from "../kernel/log/state.ts";
import { Clock } from "./clock.ts";

/**
 * The options of `testConversation`. Commands run as `user`, unless `as` names another. Default: `{ id: "test-user" }`.
 */
export interface TestConversationOptions {
  user?: User;
  conversationId?: string;
}

type CreateAgent<Output> = (conversation: {
  owner: string;
  conversationId: string;
  agent?: string;
}) => MaybePromise<Agent<Output> | Agent<unknown>>;

/** How long `advanceTime` waits for running work before it moves the clock anyway. */
const MAX_IDLE_WAIT_MS = 1_000;

/** An owner's conversations in memory, and their clock. */
class OwnerConversations {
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

  /** Waits until no conversation has work running. Returns the time at which the next work falls due. */
  async waitUntilIdle(): Promise<number> {
    for (const started = performance.now(); ; ) {
      await sleep(0);
      const all = [...this.members.values()]
        .map(({ conversation }) => conversation)
        .filter(({ log }) => !log.life.ended);
      // Read first, so that work which falls due during these lines counts as either next or busy.
      const nextAt = Math.min(...all.map(({ agenda }) => agenda.nextAt ?? Infinity));
      if (all.every(({ isBusy }) => !isBusy) || performance.now() > started + MAX_IDLE_WAIT_MS) return nextAt;
    }
  }
}

/** A conversation in memory, with all of an agent's commands, and methods to restart it and to move its clock. */
export class TestConversation<Output = Json> extends Verbs<Output> {
  readonly id: string;
  readonly #conversations: OwnerConversations;
  readonly #user: User | undefined;

  constructor(conversations: OwnerConversations, id: string, user: User | undefined) {
    super(conversations.linkTo(id), user);
    this.id = id;
    this.#conversations = conversations;
    this.#user = user;
  }

  /** Another conversation of the same owner: a sub-agent's, by its `child`, or a fork. */
  conversation(id: string): TestConversation<Output> {
    return new TestConversation(this.#conversations, id, this.#user);
  }

  /**
   * Simulates a deploy or a crash: drops everything that is not stored, aborts running work, and wakes with a new
   * agent. Pending promises reject, as requests would. Call `result(turn)` to wait for the turn again.
   */
  restart(): void {
    this.#conversations.member(this.id).restart();
  }

  /**
   * Waits for running work, then moves the clock, and runs each deadline, schedule and retry at its time. It moves the
   * global `Date`, so your code sees the new time too, until `close`.
   *
   * @example
   * await chat.advanceTime(24 * 60 * 60 * 1_000);
   */
  async advanceTime(ms = 0): Promise<void> {
    const conversations = this.#conversations;
    const until = Date.now() + ms;
    for (
      let next = await conversations.waitUntilIdle();
      next <= until || Date.now() < until;
      next = await conversations.waitUntilIdle()
    ) {
      conversations.clock.moveTo(Math.max(Date.now(), Math.min(next, until)));
      for (const member of conversations.members.values()) member.ring();
    }
  }

  /** All the stored events, private ones included. It throws if they break a rule of the log. */
  log(): StoredEvent[] {
    const events = [...eventsAfter(this.#conversations.member(this.id).conversation.log.journal, 0)];
    checkLog(events);
    return events;
  }

  /** Stops everything, in sub-agents and forks too, and puts the clock back. */
  close(): void {
    for (const { conversation } of this.#conversations.members.values())
      conversation.close(new TurnlogError("gone", "The conversation was closed."));
    this.#conversations.clock.restore();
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
  return new TestConversation(
    new OwnerConversations(createAgent, user?.owner ?? user?.id ?? "test-user"),
    conversationId,
    user,
  );
}

/**
 * Checks a whole log, including its private events, and throws if it breaks a rule that every log keeps: events fit the
 * schema and count from 1; one turn runs at a time; a turn has at most one stopping event, and nothing after it; a call
 * has at most one result, which comes before the next reply or user message.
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
