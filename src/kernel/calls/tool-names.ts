// Reading the name that a model has given a tool, which is not always the name that it was offered.

import { MAX_TOOL_NAME_CHARS } from "../../common/limits.ts";
import type { ToolSpec } from "../events/values.ts";

const MAX_NEAREST = 3;

/** A name without a namespace such as `functions.`, and without its case and its separators. */
function plain(name: string): string {
  const [bare = ""] = name.slice(0, 4 * MAX_TOOL_NAME_CHARS).split("<|");
  return (bare.split(/[.:/]/).findLast((part) => /\D/.test(part)) ?? "").toLowerCase().replace(/[^a-z\d]/g, "");
}

/**
 * The offered tool that `name` stands for, if only one can be meant. `all` has the agent's other tools too, so that the
 * name of a tool that was withheld never leads to a similar one.
 */
export function meantTool(name: string, offered: readonly ToolSpec[], all: Iterable<string> = []): string | undefined {
  if (offered.some((tool) => tool.name === name)) return name;
  const wanted = plain(name);
  const names = offered.map((tool) => tool.name);
  const [match, other] = [...new Set([...names, ...all])].filter((known) => wanted !== "" && plain(known) === wanted);
  return match !== undefined && other === undefined && names.includes(match) ? match : undefined;
}

/** The offered names that share the most pairs of letters with `name`, best first. */
export function nearestTools(name: string, offered: readonly Pick<ToolSpec, "name">[]): string[] {
  const pairsOf = (text: string): Set<string> => new Set(Array.from(text, (_, at) => text.slice(at, at + 2)));
  const wanted = pairsOf(plain(name));
  const scored = offered.map((tool) => {
    const pairs = pairsOf(plain(tool.name));
    return {
      name: tool.name,
      score: [...pairs].filter((pair) => wanted.has(pair)).length / (pairs.size + wanted.size || 1),
    };
  });
  return scored
    .sort((a, b) => b.score - a.score)
    .slice(0, MAX_NEAREST)
    .map((tool) => tool.name);
}
