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

/** A reusable set of hooks, tools and stores. Install it with `agent.use`. */
export type Bundle = (agent: Agent<unknown>) => void;

/** An agent's parts, and the conversation that it serves once that is known. */
interface Parts {
  definition: Definition;
  conversation?: Conversation;
  own?: InMemory;
}

const partsOfAgent = new WeakMap<object, Parts>();

/** Makes `agent` serve the conversation of `conversation`, in place of one of its own in memory. */
export function attach(agent: unknown, conversation: Conversation): Definition {
  const parts = agent instanceof Agent ? partsOfAgent.get(agent) : undefined;
  if (!parts || parts.conversation || parts.own) {
    throw new TurnlogError(
      "misconfigured",
      "createAgent must return a new Agent each time, because an Agent serves one conversation.",
    );
  }
  parts.conversation = conversation;
  return parts.definition;
}

/** For bundles that work below the hooks. */
export function definitionOf(agent: Agent<unknown>): Definition {
  const parts = partsOfAgent.get(agent);
  if (!parts) throw new TurnlogError("misconfigured", "A bundle must be installed with `agent.use`.");
  return parts.definition;
}

function conversationOf(parts: Parts): Conversation {
  if (parts.conversation) return parts.conversation;
  const { definition } = parts;
  parts.own ??= new InMemory({ owner: "local", conversationId: crypto.randomUUID(), loadAgent: () => definition });
  parts.own.conversation.adopt(definition);
  return parts.own.conversation;
}

/**
 * A model with instructions, tools, stores and hooks, serving one conversation. By itself it keeps that conversation
 * in memory; returned from `createAgent`, it serves the Durable Object's.
 *
 * @example
 * const agent = new Agent({ model, instructions: "You do sums.", tools: [add] });
 * const { content } = await agent.userMessage("What is 2 + 3?");
 */
export class Agent<Output = Json> extends Verbs<Output> {
  /** Every event of the conversation, private and live ones too. A slow or throwing listener harms nothing. */
  readonly events: AgentEventTarget;
  /** Takes `UserMessage` (steering), `Diagnostics` and `Cancelled`. */
  readonly external: ExternalEventQueue;
  readonly #definition: Definition;

  constructor(options: AgentOptions<Output>) {
    const parts: Parts = { definition: new Definition(options) };
    super(localLink(() => conversationOf(parts)));
    partsOfAgent.set(this, parts);
    this.#definition = parts.definition;
    this.events = parts.definition.events;
    // Events are polled into the durable queue as they come, and the loop takes them from there between steps.
    this.external = new ExternalEventQueue(async () => {
      await Promise.all(this.external.poll().map((event) => this.#receive(event)));
    });
  }

  /** Installs a bundle, such as `tokenBudget` or `mcp`. */
  use(bundle: Bundle): this {
    bundle(this);
    return this;
  }

  /** Adds tools, or a function that gives them at each step. */
  addTools(tools: Dynamic<readonly Tool[]>): void {
    this.#definition.addTools(tools);
  }

  addStore(store: Store): void {
    this.#definition.addStore(store);
  }

  /** Registers a hook by its id. Handlers are awaited in order of registration. */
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

  /** On a message's arrival, before anything of it is stored; also for steering and edits. May return the message. */
  onUserMessage(handler: Hook<"userMessage">): Registration {
    return this.on("userMessage", handler);
  }

  /** On an answer to a call that waits, once `canAnswer` has allowed it and before it is stored. May return the answer. */
  onAnswer(handler: Hook<"answer">): Registration {
    return this.on("answer", handler);
  }

  /** On each pass of the loop, before the `maxStep` check. May return the options. */
  onBeforeStep(handler: Hook<"before:step">): Registration {
    return this.on("before:step", handler);
  }

  /** Before each request. May return the config, or `{ injectMessage }` to skip the call. */
  onBeforeModelInvocation(handler: Hook<"before:modelInvocation">): Registration {
    return this.on("before:modelInvocation", handler);
  }

  /** On each streamed piece, before any client sees it. May return the delta. */
  onModelInvocation(handler: Hook<"modelInvocation">): Registration {
    return this.on("modelInvocation", handler);
  }

  /** Once, on the whole reply, before it is stored. May return the message. */
  onAiMessage(handler: Hook<"aiMessage">): Registration {
    return this.on("aiMessage", handler);
  }

  /** After every request that started, also one that was cut short. */
  onAfterModelInvocation(handler: Hook<"after:modelInvocation">): Registration {
    return this.on("after:modelInvocation", handler);
  }

  /** Before each valid call. May return `{ params }`, `{ result }`, `{ error }` or `{ needsApproval: true }`. */
  onBeforeToolCall(handler: Hook<"before:toolCall">): Registration {
    return this.on("before:toolCall", handler);
  }

  /** Before a call's outcome is stored. May return `{ result }` or `{ error }`, and the `attachments` that stay. */
  onToolCall(handler: Hook<"toolCall">): Registration {
    return this.on("toolCall", handler);
  }

  /** After a call's outcome is stored. */
  onAfterToolCall(handler: Hook<"after:toolCall">): Registration {
    return this.on("after:toolCall", handler);
  }

  /** At the end of each pass of the loop. */
  onAfterStep(handler: Hook<"after:step">): Registration {
    return this.on("after:step", handler);
  }

  /** At least once after every turn's end. A throw is retried with back-off, and never fails the turn. */
  onTurnEnd(handler: Hook<"turnEnd", Output>): Registration {
    return this.on("turnEnd", handler);
  }

  /** Before every request to a model: replies, summaries, titles, and those of sub-agents. May return `{ refuse }` or a lower `{ maxOutputTokens }`. */
  onBeforeRequest(handler: Hook<"before:request">): Registration {
    return this.on("before:request", handler);
  }

  /** At least once for every request that `onBeforeRequest` may have seen, whether it was made or not. */
  onAfterRequest(handler: Hook<"after:request">): Registration {
    return this.on("after:request", handler);
  }

  /** At least once for every request that may be billed, also if a restart, a cancel or an erasure cut it off. */
  onUsage(handler: Hook<"usage">): Registration {
    return this.on("usage", handler);
  }

  /** At least once after the conversation is erased. */
  onErase(handler: Hook<"erase">): Registration {
    return this.on("erase", handler);
  }

  async #receive({ id, desc }: IncomingEvent): Promise<void> {
    try {
      if (desc.type === "Cancelled") await this.cancel();
      else if (desc.type === "Diagnostics") await this.notify(desc.content, id);
      else await this.steer({ ...payloadOf(desc), id: desc.messageId ?? id });
    } catch (error) {
      // The sender need not be waiting, and a refusal must not go unseen.
      report("external_event_refused", { type: desc.type, id, cause: describeCause(error) });
      throw error;
    }
  }
}
