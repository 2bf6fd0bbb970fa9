// Ranks tools by how well their words match a query.

import MiniSearch from "minisearch";
import { isRecord } from "../common/json.ts";
import type { ToolSpec } from "../kernel/events/values.ts";
import { memoize } from "../models/memoize.ts";
import { RecentItems } from "./recent.ts";
import { termOf, wordsOf } from "./terms.ts";

/** The texts of a tool that are searched. */
interface Texts {
  name: string;
  description: string;
  parameters: string;
}

/** A longer description is cut for the index, and so are the texts of a tool's parameters. */
const MAX_TEXT_CHARS = 2_000;
const MAX_SCHEMA_DEPTH = 8;
/** The most text that an isolate keeps indexes of. The latest index is kept whatever its size. */
const MAX_CACHED_CHARS = 2_000_000;

const textsOf = memoize(
  ({ name, description, parameters }: ToolSpec): Texts => ({
    name,
    description: `${description ?? ""}`.slice(0, MAX_TEXT_CHARS),
    parameters: schemaTexts(parameters).join(" ").slice(0, MAX_TEXT_CHARS),
  }),
);

/** The names, descriptions and allowed values in a JSON Schema. */
function schemaTexts(schema: unknown, depth = 0): string[] {
  if (depth > MAX_SCHEMA_DEPTH) return [];
  if (Array.isArray(schema)) return schema.flatMap((item) => schemaTexts(item, depth + 1));
  if (!isRecord(schema)) return [];
  const { description, enum: values, properties, $defs, items, anyOf, oneOf, allOf } = schema;
  const fields = isRecord(properties) ? properties : {};
  const children = [
    ...Object.values(fields),
    ...Object.values(isRecord($defs) ? $defs : {}),
    items,
    anyOf,
    oneOf,
    allOf,
  ];
  return [
    ...[...Object.keys(fields), description, values].flat().filter((text) => typeof text === "string"),
    ...children.flatMap((child) => schemaTexts(child, depth + 1)),
  ];
}

class ToolIndex {
  readonly texts: readonly Texts[];
  readonly chars: number;
  readonly #index = new MiniSearch<Texts & { id: number }>({
    fields: ["name", "description", "parameters"],
    tokenize: wordsOf,
    processTerm: termOf,
  });

  constructor(texts: readonly Texts[]) {
    this.texts = texts;
    this.chars = texts.reduce(
      (sum, each) => sum + each.name.length + each.description.length + each.parameters.length,
      0,
    );
    this.#index.addAll(texts.map((each, id) => ({ ...each, id })));
  }

  /** The positions of the tools that match, best first. */
  search(query: string): number[] {
    return this.#index.search(query, { boost: { name: 2, parameters: 0.5 } }).map(({ id }) => id);
  }
}

const indexes = new RecentItems<ToolIndex>(MAX_CACHED_CHARS, ({ chars }) => chars);

function isSame(a: Texts, b: Texts | undefined): boolean {
  return a === b || (a.name === b?.name && a.description === b.description && a.parameters === b.parameters);
}

/**
 * Those of `specs` that match `query`, best first. Lists that have the same texts share an index, also if their objects
 * are new. An index gives only positions, so every result comes from `specs`.
 */
export function rankTools(specs: readonly ToolSpec[], query: string): ToolSpec[] {
  const texts = specs.map(textsOf);
  const index = indexes.findOrAdd(
    (known) => known.texts.length === texts.length && texts.every((each, at) => isSame(each, known.texts[at])),
    () => new ToolIndex(texts),
  );
  return index.search(query).flatMap((position) => specs[position] ?? []);
}
