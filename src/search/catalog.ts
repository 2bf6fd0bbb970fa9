// The names of a step's deferred tools, with all that is worked out from them. Steps and conversations that have the same
// names share one catalog, so a step does no more with a long list than compare it. A catalog holds no tool, and so it
// cannot give one user's tool to another.

import type { Tool } from "../kernel/definition/tool.ts";
import { addUnique } from "../kernel/definition/unique-names.ts";
import { type NameList, nameListOf } from "./names.ts";
import { RecentItems } from "./recent.ts";

/** The most names that an isolate keeps in catalogs, which is about 5 MB. */
const MAX_CACHED_NAMES = 50_000;
/** What a catalog's lists of names weigh, counted as names. */
const LIST_WEIGHT = 200;
const MAX_NAME_LISTS = 4;

export class Catalog {
  readonly names: readonly string[];
  /** The position of each name in `names`. */
  readonly positions: ReadonlyMap<string, number>;
  readonly #nameLists = new RecentItems<NameList>(MAX_NAME_LISTS);

  constructor(names: readonly string[]) {
    this.names = names;
    this.positions = new Map(names.map((name, position) => [name, position]));
  }

  nameList(maxTokens: number): NameList {
    return this.#nameLists.findOrAdd(
      (list) => list.maxTokens === maxTokens,
      () => nameListOf(this.names, maxTokens),
    );
  }
}

const catalogs = new RecentItems<Catalog>(MAX_CACHED_NAMES, ({ names }) => names.length + LIST_WEIGHT);

/** The catalog of `tools`, and the tools in the catalog's order. Throws if two different tools have one name. */
export function catalogOf(tools: readonly Tool[]): { catalog: Catalog; tools: readonly Tool[] } {
  const catalog = catalogs.findOrAdd(
    ({ names }) => names.length === tools.length && tools.every(({ name }, at) => name === names[at]),
    () => new Catalog(tools.map(({ name }) => name)),
  );
  if (catalog.positions.size === tools.length) return { catalog, tools };
  const unique = new Map<string, Tool>();
  for (const tool of tools) addUnique(unique, tool, "tools");
  return catalogOf([...unique.values()]);
}
