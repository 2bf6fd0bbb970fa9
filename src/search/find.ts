// What one search gives.

import type { Tool } from "../kernel/definition/tool.ts";
import type { ToolSpec } from "../kernel/events/values.ts";
import { isCompoundName, possibleNamesIn } from "./terms.ts";
import { rankTools } from "./tool-index.ts";

/** The tools of the step that searches. */
export interface SearchedTools {
  get(name: string): Tool | undefined;
  deferredSpecs(): ToolSpec[];
}

/** A longer query is cut, which bounds the work of a search. */
const MAX_QUERY_CHARS = 2_000;

/**
 * The tools that `query` names, and then those that match its words best. The results are few enough for the model to
 * read all of them whole, within `maxChars`.
 */
export function findTools(
  query: string,
  tools: SearchedTools,
  withheld: readonly string[],
  { maxResults, maxChars }: { maxResults: number; maxChars: number },
): ToolSpec[] {
  const text = query.slice(0, MAX_QUERY_CHARS);
  const hidden = new Set(withheld);
  const specOf = (name: string): ToolSpec | undefined => (hidden.has(name) ? undefined : tools.get(name)?.spec);
  const words = possibleNamesIn(text);
  const isOnlyNames = words.length > 0 && !/[^\s\w,;"'`[\]-]/.test(text) && words.every(specOf);
  const named = words.flatMap((word) => (isOnlyNames || isCompoundName(word) ? (specOf(word) ?? []) : []));
  // A model that asks for tools by their names has no use for similar ones, and then no index is needed.
  const isExact = isOnlyNames && words.every(isCompoundName);
  const matching = isExact ? [] : rankTools(tools.deferredSpecs(), text, hidden);
  const best = [...new Set([...named, ...matching])];
  let chars = JSON.stringify({ tools: [] }).length;
  return best.slice(0, Math.max(maxResults, named.length)).filter((spec, at) => {
    const more = JSON.stringify(spec).length + 1;
    const fits = at === 0 || chars + more <= maxChars;
    if (fits) chars += more;
    return fits;
  });
}
