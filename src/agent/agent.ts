import { describeCause, report, TurnlogError } from "../common/error.ts";
import type { Json } from "../common/json.ts";
import { InMemory, localLink } from "../hosts/memory/in-memory.ts";
import type { Conversation } from "../kernel/conversation.ts";
import { type AgentOptions, Definition, type Dynamic } from "../kernel/definition/definition.ts";
import { HOOK_METHODS, type Hook, type HookId } from "../kernel/definition/hooks.ts";
import type { Store } from "../kernel/definition/store.ts";
import type { Tool } from "../kernel/definition/tool.ts";
import {
  type AgentEventTarget,
  ExternalEventQueue,
  type IncomingEvent,
  type Registration,
} from "../kernel/events/target.ts";
import { payloadOf } from "../kernel/events/values.ts";
import { Verbs } from "./verbs.ts";

/**
 * A reusable set of hooks, tools and stores. Install it with `agent.use`.
 *
 * @example
 * const logUsage: Bundle = (agent) => {
 *   agent.onUsage(({ usage }) => console.log(usage.outputTokens));
 * };
 * agent.use(logUsage);
 */
export type Bundle = (agent: Agent<unknown>) => void;

/**
 * An agent's definition and its conversation: either one that a host attached, or one that the agent keeps in memory.
 */
interface Internals {
  definition: Definition;
  conversation?: Conversation;
  inMemory?: InMemory;
}

const internalsOfAgent = new WeakMap<object, Internals>();

/** Makes `agent` serve `conversation`, instead of keeping a conversation of its own in memory. */
export function attach(agent: unknown, conversation: Conversation): Definition {
  const internals = agent instanceof Agent ? internalsOfAgent.get(agent) : undefined;
  if (!internals || internals.conversation || internals.inMemory) {
    throw new TurnlogError(
      "misconfigured",
      "createAgent must return a new Agent each time, because an Agent serves one conversation.",
    );
  }
  internals.conversation = conversation;
  return internals.definition;
}

/** Returns an agent's definition, for bundles that need more than the public hooks. */
export function definitionOf(agent: Agent<unknown>): Definition {
  const internals = internalsOfAgent.get(agent);
  if (!internals) throw new TurnlogError("misconfigured", "A bundle must be installed with `agent.use`.");
  return internals.definition;
}

function conversationOf(internals: Internals): Conversation {
  if (internals.conversation) return internals.conversation;
  const { definition } = internals;
  internals.inMemory ??= new InMemory({
    owner: "local",
    conversationId: crypto.randomUUID(),
    loadAgent: () => definition,
  });
  internals.inMemory.conversation.adopt(definition);
  return internals.inMemory.conversation;
}

/**
 * A model with instructions, tools, stores and hooks, which serves one conversation. Used by itself, an agent keeps the
 * conversation in memory. Returned from `createAgent`, it serves the Durable Object's stored conversation.
 *
 * @example
 * const agent = new Agent({ model, instructions: "You do sums.", tools: [add] });
 * const { content } = await agent.userMessage("What is 2 + 3?");
 */
export class Agent<Output = Json> extends Verbs<Output> {
  /** Emits every event of the conversation, including private and live ones. Listeners cannot delay or fail a turn. */
  readonly events: AgentEventTarget;
  /** Accepts events from outside: `UserMessage` (which steers the turn), `Diagnostics` and `Cancelled`. */
  readonly external: ExternalEventQueue;
  readonly #definition: Definition;

  constructor(options: AgentOptions<Output>) {
    const internals: Internals = { definition: new Definition(options) };
    super(localLink(() => conversationOf(internals)));
    internalsOfAgent.set(this, internals);
    this.#definition = internals.definition;
    this.events = internals.definition.events;
    // Each event moves to the durable queue as soon as it is sent. The turn loop reads that queue between steps.
    this.external = new ExternalEventQueue(async () => {
      await Promise.all(this.external.poll().map((event) => this.#receive(event)));
    });
  }

  /** Installs a bundle, such as `tokenBudget` or `mcp`. */
  use(bundle: Bundle): this {
    bundle(this);
    return this;
  }

  /** Adds tools, or a function that returns the tools for each step. */
  addTools(tools: Dynamic<readonly Tool[]>): void {
    this.#definition.addTools(tools);
  }

  /** Adds a store, as listing it in the `stores` option does. */
  addStore(store: Store): void {
    this.#definition.addStore(store);
  }

  /**
   * Registers a hook handler by the hook's id. Handlers are awaited in order of registration.
   *
   * @example
   * const registration = agent.on("after:step", ({ step, usage }) => console.log(step, usage.outputTokens));
   * registration.remove();
   */
  on<Id extends HookId>(id: Id, handler: Hook<Id, Output>): Registration;
  on<Id extends HookId>(id: Id, handler: Hook<Id, never>): Registration;
  on(id: HookId, handler: never): Registration {
    if (!Object.hasOwn(HOOK_METHODS, id))
      throw new TurnlogError(
        "misconfigured",
        `There is no hook "${id}": use one of ${Object.keys(HOOK_METHODS).join(", ")}.`,
      );
    return this.#definition.hooks.add(id, handler);
  }

  /**
   * Runs when a message arrives, including a steering message or an edit, before any of it is stored. The handler may
   * return a changed message.
   *
   * @example
   * agent.onUserMessage(({ message }) => ({ ...message, content: message.content.trim() }));
   */
  onUserMessage(handler: Hook<"userMessage">): Registration {
    return this.on("userMessage", handler);
  }

  /**
   * Runs on an answer to a waiting call, after `canAnswer` has allowed the answer and before it is stored. The handler
   * may return a changed answer.
   */
  onAnswer(handler: Hook<"answer">): Registration {
    return this.on("answer", handler);
  }

  /** Runs at the start of each step, before the `maxStep` check. The handler may return changed options. */
  onBeforeStep(handler: Hook<"before:step">): Registration {
    return this.on("before:step", handler);
  }

  /**
   * Runs before each request for a reply. The handler may return a changed config, or `{ injectMessage }` to supply the
   * reply without calling the model.
   */
  onBeforeModelInvocation(handler: Hook<"before:modelInvocation">): Registration {
    return this.on("before:modelInvocation", handler);
  }

  /** Runs on each streamed delta, before any client sees it. The handler may return a changed delta. */
  onModelInvocation(handler: Hook<"modelInvocation">): Registration {
    return this.on("modelInvocation", handler);
  }

  /** Runs once on the whole reply, before it is stored. The handler may return a changed message. */
  onAiMessage(handler: Hook<"aiMessage">): Registration {
    return this.on("aiMessage", handler);
  }

  /** Runs after every request for a reply that was started, even if the request was interrupted. */
  onAfterModelInvocation(handler: Hook<"after:modelInvocation">): Registration {
    return this.on("after:modelInvocation", handler);
  }

  /**
   * Runs before each valid tool call. The handler may return `{ params }`, `{ result }`, `{ error }` or
   * `{ needsApproval: true }`.
   *
   * @example
   * agent.onBeforeToolCall(({ tool }) => ({ needsApproval: !tool.readOnly }));
   */
  onBeforeToolCall(handler: Hook<"before:toolCall">): Registration {
    return this.on("before:toolCall", handler);
  }

  /**
   * Runs before a tool call's outcome is stored. The handler may return `{ result }` or `{ error }`, and the
   * `attachments` to keep.
   */
  onToolCall(handler: Hook<"toolCall">): Registration {
    return this.on("toolCall", handler);
  }

  /** Runs after a tool call's outcome is stored. */
  onAfterToolCall(handler: Hook<"after:toolCall">): Registration {
    return this.on("after:toolCall", handler);
  }

  /** Runs at the end of each step. */
  onAfterStep(handler: Hook<"after:step">): Registration {
    return this.on("after:step", handler);
  }

  /**
   * Runs at least once after every turn ends. A handler that throws is retried with backoff, and never fails the turn.
   *
   * @example
   * agent.onTurnEnd(({ result, context }) => console.log(context.conversationId, result.content));
   */
  onTurnEnd(handler: Hook<"turnEnd", Output>): Registration {
    return this.on("turnEnd", handler);
  }

  /**
   * Runs before every model request: for replies, summaries and titles, and in sub-agents. The handler may return
   * `{ refuse }` or a lower `{ maxOutputTokens }`.
   */
  onBeforeRequest(handler: Hook<"before:request">): Registration {
    return this.on("before:request", handler);
  }

  /** Runs at least once for every request that `onBeforeRequest` may have seen, whether or not the request was made. */
  onAfterRequest(handler: Hook<"after:request">): Registration {
    return this.on("after:request", handler);
  }

  /**
   * Runs at least once for every request that may be billed, even if a restart, a cancel or an erasure interrupted it.
   */
  onUsage(handler: Hook<"usage">): Registration {
    return this.on("usage", handler);
  }

  /** Runs at least once after the conversation is erased. */
  onErase(handler: Hook<"erase">): Registration {
    return this.on("erase", handler);
  }

  /** Runs at least once after something is redacted from the conversation, so that you can clear your own copies. */
  onRedact(handler: Hook<"redact">): Registration {
    return this.on("redact", handler);
  }

  async #receive({ id, desc }: IncomingEvent): Promise<void> {
    try {
      if (desc.type === "Cancelled") await this.cancel();
      else if (desc.type === "Diagnostics") await this.notify(desc.content, id);
      else await this.steer({ ...payloadOf(desc), id: desc.messageId ?? id });
    } catch (error) {
      // The sender may not await the promise, so the error is also logged.
      report("external_event_refused", { type: desc.type, id, cause: describeCause(error) });
      throw error;
    }
  }
}

// This export keeps the declaration of `Runtime.features` in the published types.
export type { Features } from "../kernel/feature.ts";
