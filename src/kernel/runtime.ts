import type { AgentLimits } from "../common/limits.ts";
import type { Context } from "./definition/context.ts";
import type { Definition } from "./definition/definition.ts";
import type { Files } from "./files.ts";
import type { Host } from "./host.ts";
import type { Log } from "./log/log.ts";
import type { Stores } from "./phase/stores.ts";

export type GuardedAction = "write" | "schedule" | "loadAgent";

/** What the parts of a conversation need of the whole. `Conversation` implements it, and `feature.ts` adds `features`. */
export interface Runtime {
  readonly host: Host;
  readonly log: Log;
  readonly stores: Stores;
  readonly files: Files;
  /** The ids of the requests to a model that user code has under way. */
  readonly liveRequests: Set<string>;
  /** Throws unless `loadAgent` has resolved. */
  readonly agent: Definition;
  readonly loadedAgent: Definition | undefined;
  /** The agent's limits, or the defaults while it is not loaded. */
  readonly limits: AgentLimits;
  loadAgent(): Promise<Definition>;
  /** Throws if a feature forbids this conversation the action. */
  assertAllowed(action: GuardedAction): void;
  /** Runs user code that nothing waits for, never on the caller's stack. A failure becomes a log line. */
  background(name: string, work: () => unknown): Promise<void>;
  /** Keeps the host alive for work that no request waits for. A failure becomes a log line. */
  detach(name: string, work: () => Promise<unknown>): Promise<void>;
  /** Starts whatever is due. It is safe to call at any time. */
  advance(): void;
  /** Writes a log line that names the conversation. */
  report(event: string, fields: Record<string, unknown>): void;
}

export const RUNTIME: unique symbol = Symbol("runtime");

/** A context as a phase makes it. The runtime is behind a function, so that printing a context does not print it. */
export type PhaseContext = Context & { [RUNTIME]?: () => Runtime };

/** The conversation that a context belongs to, for this package's own bundles. */
export function runtimeOf(context: PhaseContext): Runtime {
  const runtime = context[RUNTIME]?.();
  if (!runtime) throw new TypeError("This needs a context that the agent has made.");
  return runtime;
}
