// Describes a large JSON value briefly: its type in TypeScript's notation, and a small sample.

import { isRecord } from "../common/json.ts";
import { cutToChars } from "../common/text.ts";

const MAX_DEPTH = 6;
/** The type of a list's items is worked out from about this many, spread over the list. */
const TYPED_ITEMS = 1_000;
/** An object with more keys than this is shown as a map. */
const MAX_KEYS = 60;
const SAMPLE_ITEMS = 3;
const SAMPLE_STRING_CHARS = 120;

/** Takes runs of neighbours, because single items at even steps would miss a kind of item that recurs evenly. */
function spread(items: unknown[]): unknown[] {
  const [runs, runLength] = [10, TYPED_ITEMS / 10];
  if (items.length <= TYPED_ITEMS) return items;
  const step = (items.length - runLength) / (runs - 1);
  return Array.from({ length: runs }, (_, run) => Math.round(run * step)).flatMap((at) =>
    items.slice(at, at + runLength),
  );
}

/** The type that all of `values` have. A list that occurs once gets its length. */
export function shapeOf(values: unknown[], depth = 0): string {
  const [lists, records] = [values.filter((value) => Array.isArray(value)), values.filter(isRecord)];
  const plain = values.filter((value) => typeof value !== "object" || value === null);
  const kinds = [...new Set(plain.map((value): string => (value === null ? "null" : typeof value)))];
  if (records.length > 0) kinds.unshift(depth < MAX_DEPTH ? recordShape(records, depth + 1) : "object");
  if (lists.length > 0) {
    const items = depth < MAX_DEPTH ? shapeOf(spread(lists.flatMap(spread)), depth + 1) : "unknown";
    kinds.unshift(`Array${lists.length === 1 ? `(${lists[0]?.length})` : ""}<${items}>`);
  }
  return kinds.join(" | ") || "unknown";
}

function recordShape(records: Record<string, unknown>[], depth: number): string {
  const fields = new Map<string, unknown[]>();
  for (const [key, value] of records.flatMap(Object.entries)) {
    const values = fields.get(key) ?? [];
    values.push(value);
    fields.set(key, values);
  }
  if (fields.size > MAX_KEYS)
    return `Record(${fields.size} keys)<${shapeOf(spread([...fields.values()].flat()), depth)}>`;
  const listed = Array.from(fields, ([key, values]) => {
    const name = /^[a-z_$][\w$]*$/i.test(key) ? key : JSON.stringify(key);
    return `${name}${values.length < records.length ? "?" : ""}: ${shapeOf(values, depth)}`;
  });
  return `{ ${listed.join(", ")} }`;
}

/** The value with only the start of each list, map and string. */
export function sampleOf(value: unknown, depth = 0): unknown {
  if (typeof value === "string")
    return value.length > SAMPLE_STRING_CHARS ? `${cutToChars(value, SAMPLE_STRING_CHARS)}…` : value;
  if (typeof value !== "object" || value === null) return value;
  if (depth >= MAX_DEPTH) return "…";
  const sample = (item: unknown): unknown => sampleOf(item, depth + 1);
  if (Array.isArray(value))
    return [...value.slice(0, SAMPLE_ITEMS).map(sample), ...(value.length > SAMPLE_ITEMS ? ["…"] : [])];
  const entries = Object.entries(value);
  const shown = entries.length > MAX_KEYS ? entries.slice(0, SAMPLE_ITEMS) : entries;
  return Object.fromEntries(shown.map(([key, item]) => [key, sample(item)]));
}
