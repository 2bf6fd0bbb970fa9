import type { MaybePromise } from "../common/async.ts";
import type { FileStore } from "../features/files/files.ts";
import type { Transport } from "./commands/command.ts";
import type { Definition } from "./definition/definition.ts";
import type { EventDesc, StoredEvent } from "./events/schema.ts";
import type { Agenda } from "./log/due.ts";
import type { Journal } from "./log/journal.ts";
import type { State } from "./log/state.ts";

export type SpanAttributes = Record<string, string | number | boolean | string[] | undefined>;

export interface TraceSpan {
  setAttributes(attributes: SpanAttributes): unknown;
}

/** All that a conversation needs of the place where it runs: a Durable Object, or this process. */
export interface Host {
  readonly owner: string;
  readonly conversationId: string;
  readonly journal: Journal;
  readonly files: FileStore;
  /** The fold of the whole journal, from a host that has it at hand. */
  readonly state?: State;
  /** Called when user code is first needed, and again if it threw. */
  loadAgent(agent: string | undefined): MaybePromise<Definition>;
  /** The way to the owner's other conversations, which sub-agents need. */
  readonly conversations?: (conversationId: string) => Transport;
  /** Called with every commit, in its transaction. The host calls `advance` when the agenda falls due. */
  committed(agenda: Agenda, wroteSnapshot: boolean): void;
  /** Keeps the host alive for work that no request waits for. The promise never rejects. */
  waitUntil(work: Promise<void>): void;
  /**
   * Deletes the journal and the files. The conversation is closed by then. If there is a `remnant`, the next conversation
   * must `inherit` it, and no crash may leave the journal deleted and the remnant lost.
   */
  erase(remnant: EventDesc[]): Promise<void>;
  /** Awaited before the first event is stored, and before the first message. */
  register?(firstMessage: string): Promise<void>;
  /** Changes the conversation's entry in the owner's list. A conversation that is missing there is added. */
  relist?(change: { title?: string }): Promise<void>;
  /** Sees each event as it is appended, before it is durable. */
  appended?(event: StoredEvent): void;
  /** Takes the place of the log line. */
  report?(event: string, fields: Record<string, unknown>): void;
  trace?<T>(name: string, attributes: SpanAttributes, work: (span: TraceSpan) => Promise<T>): Promise<T>;
}

/** Runs `work` in a span under the OpenTelemetry GenAI names, if the host traces. */
export function traced<T>(
  host: Host,
  operation: "invoke_agent" | "chat" | "execute_tool",
  subject: string | undefined,
  attributes: SpanAttributes,
  work: (span?: TraceSpan) => Promise<T>,
): Promise<T> {
  if (!host.trace) return work();
  const common = { "gen_ai.operation.name": operation, "gen_ai.conversation.id": host.conversationId };
  return host.trace(subject ? `${operation} ${subject}` : operation, { ...common, ...attributes }, work);
}
