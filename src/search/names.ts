// The names of the deferred tools, as the model reads them.

/** Names such as `github_create_issue` take more tokens than prose of their length. */
const CHARS_PER_TOKEN = 3.5;
export const SEPARATOR = ", ";
const HOW = "Get a tool's parameters with find_tools, then run it with call_tool.";

export interface NameList {
  maxTokens: number;
  /** Empty if no name is shown. Otherwise the last line has the names. */
  content: string;
  shown: readonly string[];
}

export function tokensOfList(content: string): number {
  return Math.ceil(content.length / CHARS_PER_TOKEN);
}

/** The part of a name that usually tells its server or its subject, such as `github` in `github_create_issue`. */
export function prefixOf(name: string): string {
  return name.split("_", 1)[0] ?? name;
}

export function nameListOf(names: readonly string[], maxTokens: number): NameList {
  const shown = namesWithin(names, maxTokens * CHARS_PER_TOKEN);
  const heading =
    shown.length === names.length
      ? `You also have these tools. ${HOW}`
      : `You also have many more tools, of which these are only some. Search for the others with find_tools. ${HOW}`;
  return { maxTokens, shown, content: shown.length > 0 ? `${heading}\n${shown.join(SEPARATOR)}` : "" };
}

/** Whether a list that was made for a larger context would now take more than twice its budget. */
export function isOversized(content: string, { maxTokens }: NameList): boolean {
  return content.length - content.indexOf("\n") - 1 > 2 * maxTokens * CHARS_PER_TOKEN;
}

/** The names in the `content` of a list. */
export function namesIn(content: string): string[] {
  return content.split("\n")[1]?.split(SEPARATOR) ?? [];
}

/** The names that fit, in their order. The prefixes take turns, so that a large server does not crowd out the others. */
function namesWithin(names: readonly string[], maxChars: number): readonly string[] {
  const charsOf = (name: string): number => name.length + SEPARATOR.length;
  if (names.reduce((sum, name) => sum + charsOf(name), 0) <= maxChars) return names;
  const ranked = [...Map.groupBy(names, prefixOf).values()].flatMap((group) => [...group.entries()]);
  const chosen = new Set<string>();
  let chars = 0;
  for (const [, name] of ranked.sort(([a], [b]) => a - b)) {
    chars += charsOf(name);
    if (chars > maxChars) break;
    chosen.add(name);
  }
  return names.filter((name) => chosen.has(name));
}
