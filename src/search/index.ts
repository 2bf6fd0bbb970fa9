// Lets the model search for tools, so that a request need not carry all their definitions.

import { type Bundle, definitionOf } from "../agent/agent.ts";
import { TurnlogError } from "../common/error.ts";
import { searchTools } from "./search-tools.ts";
import { ToolSet } from "./tool-set.ts";
import { wrapCalls } from "./wrap.ts";

/** The options of `toolSearch`. */
export interface ToolSearchOptions {
  /** The most tools that one search gives. Default: 5. */
  maxResults?: number;
  /**
   * The most tokens that the list of the deferred tools' names may take. It never takes more than a tenth of the
   * tokens that a request may have. With 0, the model sees no names. Default: 5,000.
   */
  maxNameTokens?: number;
  /**
   * How `call_tool` declares its `arguments`. Use `"string"` for a provider that refuses an object without fixed
   * properties, or always leaves such an object empty. Both forms are always accepted. Default: `"object"`.
   */
  argumentsAs?: "object" | "string";
}

/**
 * Gives the model `find_tools` and `call_tool` in place of the tools that have `deferred: true`. The request's tools
 * stay the same whatever the model finds, so the provider's prompt cache stays valid.
 *
 * @example
 * const agent = new Agent({ model, tools: [tool({ name, description, schema, handler, deferred: true })] });
 * agent.use(toolSearch());
 */
export function toolSearch(options: ToolSearchOptions = {}): Bundle {
  const { maxResults = 5, maxNameTokens = 5_000, argumentsAs = "object" } = options;
  const refuse = (need: string): never => {
    throw new TurnlogError("misconfigured", `toolSearch needs ${need}.`);
  };
  if (!Number.isInteger(maxResults) || maxResults < 1) refuse("a whole number above 0 as its `maxResults`");
  if (!(maxNameTokens >= 0)) refuse("a number of 0 or more as its `maxNameTokens`");
  if (argumentsAs !== "object" && argumentsAs !== "string") refuse('"object" or "string" as its `argumentsAs`');
  const ownTools = searchTools(maxResults, argumentsAs);
  return (agent) =>
    definitionOf(agent).setToolSearch({
      join: (direct, deferred) => new ToolSet(direct, deferred, { ownTools, maxNameTokens }),
      wrapCalls,
    });
}
