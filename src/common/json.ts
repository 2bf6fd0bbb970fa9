import { toBase64 } from "@exodus/bytes/base64.js";
import { MAX_VALUE_DEPTH, NODE_BYTES } from "./limits.ts";

/** A value that survives a JSON round trip. */
export type Json = string | number | boolean | null | Json[] | { [key: string]: Json };

/** What JSON keeps of a value; `undefined` becomes `null`. Throws on a cycle or a BigInt. */
export function toJsonText(value: unknown): string {
  return JSON.stringify(value) ?? "null";
}

/** What JSON keeps of a value, as a value that shares nothing with it. */
export function toJson(value: unknown): Json {
  return JSON.parse(toJsonText(value));
}

/** Parses what `toJsonText` made of a value from user code. Throws if it nests too deep to be handled safely. */
export function parseBounded(text: string): Json {
  const value: Json = JSON.parse(text);
  if (nestsDeeperThan(value, MAX_VALUE_DEPTH))
    throw new RangeError(`The value nests deeper than ${MAX_VALUE_DEPTH} levels.`);
  return value;
}

/** A copy that shares no object with the original. Strings are shared, so the cost is in nodes and not in bytes. */
export function clone<T>(value: T): T;
export function clone(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(clone);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, clone(item)]));
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Whether arrays and objects nest deeper than `maxDepth`. It never descends further than that. */
export function nestsDeeperThan(value: unknown, maxDepth: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return maxDepth === 0 || Object.values(value).some((item) => nestsDeeperThan(item, maxDepth - 1));
}

/** How many values there are in a value, itself included. Each takes memory, however few characters it has. */
export function countNodes(value: unknown): number {
  if (typeof value !== "object" || value === null) return 1;
  return (Array.isArray(value) ? value : Object.values(value)).reduce((sum: number, item) => sum + countNodes(item), 1);
}

/** About the memory that a parsed value takes, in bytes. */
export function weightOf(value: unknown): number {
  return value === undefined ? 0 : toJsonText(value).length + NODE_BYTES * countNodes(value);
}

/** The value's JSON, the same in whatever order its keys are. */
export function canonicalText(value: unknown): string {
  return JSON.stringify(value, (_, item: unknown) =>
    isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );
}

/** A SHA-256 of the value's canonical text. */
export async function digest(value: unknown): Promise<string> {
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(canonicalText(value)));
  return toBase64(new Uint8Array(hash, 0, 18));
}
