import { type Agent, attach, localLink, runInMemory } from "../agent/agent.ts";
import { Verbs } from "../agent/verbs.ts";
import { TurnlogError } from "../common/error.ts";
import type { Json } from "../common/json.ts";
import type { Conversation } from "../conversation/conversation.ts";
import { MemoryFiles } from "../conversation/files.ts";
import type { Host } from "../conversation/host.ts";
import { isStopping } from "../events/event.ts";
import { AgentEvent, type StoredEvent } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { applyToTurns } from "../log/fold.ts";
import { eventsAfter, MemoryJournal } from "../log/journal.ts";
import { assertRule, assertRules } from "../log/rules.ts";
import { emptyState } from "../log/state.ts";

/** Who a test conversation belongs to. `user` acts unless `as` says otherwise; default: `{ id: "test-user" }`. */
export interface TestConversationOptions {
  user?: User;
  conversationId?: string;
}

type CreateAgent<Output> = (conversation: {
  owner: string;
  conversationId: string;
}) => Agent<Output> | Promise<Agent<Output>>;

/** A conversation in memory that can be restarted. */
export class TestConversation<Output = Json> extends Verbs<Output> {
  readonly #life: { conversation: Conversation; restart(): void };

  constructor(createAgent: CreateAgent<Output>, { user, conversationId = "test" }: TestConversationOptions) {
    const info = { owner: user?.owner ?? user?.id ?? "test-user", conversationId };
    const open = (
      { journal, files }: Pick<Host, "journal" | "files"> = { journal: new MemoryJournal(), files: new MemoryFiles() },
    ): Conversation => {
      const conversation: Conversation = runInMemory({
        ...info,
        journal,
        files,
        loadAgent: async () => attach(await createAgent(info), conversation),
        erased: () => (life.conversation = open()),
      });
      return conversation;
    };
    const life = {
      conversation: open(),
      restart(): void {
        life.conversation.close(new TurnlogError("unavailable", "The conversation was restarted."));
        life.conversation = open(life.conversation.host);
        life.conversation.advance();
      },
    };
    super(
      localLink(() => life.conversation),
      user,
    );
    this.#life = life;
  }

  /**
   * Does what a deploy or a crash does: drops all that is not stored, aborts what is running, and wakes again with a
   * new agent. Promises that were waiting reject, as requests do; `result(turn)` waits anew.
   */
  restart(): void {
    this.#life.restart();
  }

  /** All the stored events, private ones included. It throws if they break a rule of the log. */
  log(): StoredEvent[] {
    const events = [...eventsAfter(this.#life.conversation.log.journal, 0)];
    checkLog(events);
    return events;
  }

  /** Stops everything, timers for scheduled messages included. */
  close(): void {
    this.#life.conversation.close(new TurnlogError("gone", "The conversation was closed."));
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
  options: TestConversationOptions = {},
): TestConversation<Output> {
  return new TestConversation(createAgent, options);
}

/**
 * Throws if a whole log, private events included, breaks a rule that every log keeps: events fit the schema and count
 * from 1; one turn runs at a time; a turn has at most one stopping event, and nothing after it; a call has at most one
 * result, and has it before the model or a user speaks again.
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
    applyToTurns(state, event);
    if (isStopping(event)) stopped.add(event.turn);
  }
}
