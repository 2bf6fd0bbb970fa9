// What the kernel asks of `toolSearch`, which lives behind its own entry point.

import type { Model } from "../../models/model.ts";
import type { Tool } from "../definition/tool.ts";
import type { ModelMessage, ToolSpec } from "../events/values.ts";
import type { ReplyAttempt } from "./model-call.ts";
import type { Configured } from "./setup.ts";
import type { Turn } from "./turn.ts";

/** The deferred tools of one step. */
export interface DeferredTools {
  /** The step's other tools, which the request carries. */
  readonly direct: ReadonlyMap<string, Tool>;
  /** The estimated tokens of the list of names. */
  listTokens(turn: Turn, model: Model): number;
  /** The deferred tools as `onBeforeModelInvocation` sees them, so that the hook can take them out like any other. */
  copySpecs(): ToolSpec[];
  /** Adds the list of names to the request, and lets the reply call the deferred tools. */
  offer(attempt: ReplyAttempt, configured: Configured): Configured;
}

// These are declared here because they depend on `Turn`, and the lint allows no cycle of imports.
declare module "../definition/definition.ts" {
  interface StepTools {
    /** Set if the agent uses `toolSearch`. */
    readonly deferred?: DeferredTools;
  }
  interface ToolSearch {
    /** The log has calls under the real tools' names. This gives them the form in which a provider is sent them. */
    wrapCalls(messages: readonly ModelMessage[], tools: readonly ToolSpec[]): ModelMessage[];
  }
}
