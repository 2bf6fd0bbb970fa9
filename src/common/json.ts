import { toBase64 } from "@exodus/bytes/base64.js";
import { MAX_VALUE_DEPTH, NODE_BYTES } from "./limits.ts";

/** A value that survives a JSON round trip. */
export type Json = string | number | boolean | null | Json[] | { [key: string]: Json };

/** Like `JSON.stringify`, but `undefined` becomes `null`. Throws on a cycle or a BigInt. */
export function toJsonText(value: unknown): string {
  return JSON.stringify(value) ?? "null";
}

/** A deep copy of a value, made by a JSON round trip. */
export function toJson(value: unknown): Json {
  return JSON.parse(toJsonText(value));
}

/** Parses JSON, and returns `undefined` if the text is not valid. */
export function parseJson(text: string): Json | undefined {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Parses the JSON of a value that came from user code. Throws if the value nests too deep to be copied safely. */
export function parseBounded(text: string): Json {
  const value: Json = JSON.parse(text);
  if (nestsDeeperThan(value, MAX_VALUE_DEPTH))
    throw new RangeError(`The value nests deeper than ${MAX_VALUE_DEPTH} levels.`);
  return value;
}

/** A deep copy of plain data. Strings are shared, so the cost depends on the number of values and not on their size. */
export function clone<T>(value: T): T;
export function clone(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(clone);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, clone(item)]));
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Whether arrays and objects nest deeper than `maxDepth`. The check itself recurses no deeper than that. */
export function nestsDeeperThan(value: unknown, maxDepth: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return maxDepth === 0 || Object.values(value).some((item) => nestsDeeperThan(item, maxDepth - 1));
}

/** Counts a value and all the values nested in it. Each one takes memory, however short its JSON is. */
export function countNodes(value: unknown): number {
  if (typeof value !== "object" || value === null) return 1;
  return (Array.isArray(value) ? value : Object.values(value)).reduce((sum: number, item) => sum + countNodes(item), 1);
}

/** Estimates the memory that a parsed value takes, in bytes. */
export function weightOf(value: unknown): number {
  return value === undefined ? 0 : toJsonText(value).length + NODE_BYTES * countNodes(value);
}

/** The value's JSON with sorted keys, so that equal values give equal text. */
export function canonicalText(value: unknown): string {
  return JSON.stringify(value, (_, item: unknown) =>
    isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );
}

/** The first 18 bytes of the SHA-256 of `canonicalText(value)`, in base64. */
export async function digest(value: unknown): Promise<string> {
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(canonicalText(value)));
  return toBase64(new Uint8Array(hash, 0, 18));
}
