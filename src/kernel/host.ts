import type { MaybePromise } from "../common/async.ts";
import type { Transport } from "./commands/command.ts";
import type { Definition } from "./definition/definition.ts";
import type { EventDesc, StoredEvent } from "./events/schema.ts";
import type { Journal } from "./log/journal.ts";
import type { State } from "./log/state.ts";

export type SpanAttributes = Record<string, string | number | boolean | string[] | undefined>;

export interface TraceSpan {
  setAttributes(attributes: SpanAttributes): unknown;
}

/** Where the bytes of a conversation's files are kept. Erasing the conversation deletes them too. */
export interface FileStore {
  /** A commit that follows is never durable without the bytes. If `chunks` throws, the write rejects with that error. */
  write(id: string, chunks: AsyncIterable<Uint8Array>, size?: number): Promise<void>;
  read(id: string): Promise<ReadableStream<Uint8Array> | undefined>;
  /** Also deletes what a failed write has left. */
  delete(id: string): Promise<void>;
}

/** What a conversation needs of a clock: whether work is under way, and when more work falls due. */
export interface Agenda {
  busy: boolean;
  nextAt: number | undefined;
}

/** All that a conversation needs of the place where it runs: a Durable Object, or this process. */
export interface Host {
  readonly owner: string;
  readonly conversationId: string;
  readonly journal: Journal;
  readonly files: FileStore;
  /** The fold of the whole journal, if the host has it at hand. */
  readonly state?: State;
  /** Set in a replay, where the package's own bundles reach no server: the recorded events that are still to come. */
  readonly upcoming?: () => readonly StoredEvent[];
  /** Whether conversations may reuse what another has fetched. In memory they do not, so that no test affects the next. */
  readonly sharesCaches?: boolean;
  /** Called when user code is first needed, and again if it threw. */
  loadAgent(agent: string | undefined): MaybePromise<Definition>;
  /** Sends commands to the owner's other conversations, if the host can reach them. */
  readonly conversations?: (conversationId: string) => Transport;
  /** Called with every commit, in its transaction. The host has to call `advance` when `agenda.nextAt` comes. */
  committed(agenda: Agenda, wroteSnapshot: boolean): void;
  /** Keeps the host alive for work that no request waits for. The promise never rejects. */
  waitUntil(work: Promise<void>): void;
  /**
   * Deletes the journal and the files of the conversation, which is closed by then. The next conversation of this name
   * must `inherit` the events in `carryOver`, and no crash may leave the journal deleted and those events lost.
   */
  erase(carryOver: EventDesc[]): Promise<void>;
  /** Adds the conversation to its owner's list. The first event, and the first message, are stored only after this. */
  register?(firstMessage: string): Promise<void>;
  /** Changes the conversation's entry in the owner's list. A conversation that is missing there is added. */
  relist?(change: { title?: string }): Promise<void>;
  /** Sees each event as it is appended, before the event is durable. */
  appended?(event: StoredEvent): void;
  /** Receives log lines, in place of the console. */
  report?(event: string, fields: Record<string, unknown>): void;
  tracer?: Tracer;
}

export interface Tracer {
  /** Whether spans are recorded for the code that is running now. */
  isOn(): boolean;
  trace<T>(name: string, attributes: SpanAttributes, work: (span: TraceSpan) => Promise<T>): Promise<T>;
}

/** Runs `work` in a span under the OpenTelemetry GenAI names, if the host traces. */
export function traced<T>(
  host: Host,
  operation: "invoke_agent" | "chat" | "execute_tool",
  subject: string | undefined,
  attributes: SpanAttributes,
  work: (span?: TraceSpan) => Promise<T>,
): Promise<T> {
  if (!host.tracer?.isOn()) return work();
  const common = { "gen_ai.operation.name": operation, "gen_ai.conversation.id": host.conversationId };
  return host.tracer.trace(subject ? `${operation} ${subject}` : operation, { ...common, ...attributes }, work);
}
