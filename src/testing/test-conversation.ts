import { type Agent, attach, localTransport, runInMemory } from "../agent/agent.ts";
import { Verbs } from "../agent/verbs.ts";
import { TurnlogError } from "../common/error.ts";
import type { Json } from "../common/json.ts";
import type { Conversation } from "../conversation/conversation.ts";
import type { StoredEvent } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { eventsAfter } from "../log/history.ts";
import { MemoryJournal } from "../log/journal.ts";
import { checkLog } from "./check-log.ts";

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
    const open = (journal: Conversation["log"]["journal"]): Conversation => {
      const conversation: Conversation = runInMemory({
        ...info,
        journal,
        loadAgent: async () => attach(await createAgent(info), conversation),
        erased: () => (life.conversation = open(new MemoryJournal())),
      });
      return conversation;
    };
    const life = {
      conversation: open(new MemoryJournal()),
      restart(): void {
        life.conversation.close(new TurnlogError("unavailable", "The conversation was restarted."));
        life.conversation = open(life.conversation.log.journal);
        life.conversation.advance();
      },
    };
    super(
      localTransport(() => life.conversation),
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
