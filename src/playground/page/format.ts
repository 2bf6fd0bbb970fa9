import type { Attachment, Json } from "turnlog/client";

const numbers = new Intl.NumberFormat("en");
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 3 });
const lists = new Intl.ListFormat("en");

export const formatCost = (cost: number): string => dollars.format(cost);
export const formatError = (error: unknown): string => (error instanceof Error ? error.message : `${error}`);
export const formatFile = ({ name, mediaType }: Pick<Attachment, "name" | "mediaType">): string => name ?? mediaType;
export const formatCount = (count: number): string => numbers.format(count);
export const formatTime = (epochMs: number): string => times.format(epochMs);
export const formatList = (items: string[]): string => lists.format(items);

/** A count with its noun, as an item for a list. A count of 0 gives no item. */
export function formatCounted(count: number, noun: string): string[] {
  return count === 0 ? [] : [`${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`];
}

export function formatDuration(ms: number): string {
  if (ms < 1) return "<1 ms";
  if (ms >= 120_000) return `${Math.round(ms / 60_000)} min`;
  return ms < 1_000 ? `${ms} ms` : `${(ms / 1_000).toFixed(ms < 10_000 ? 2 : 1)} s`;
}

/** Formats a value for a `pre`, cut to `maxChars`. An event may hold megabytes, which would stall the page. */
export function formatValue(value: unknown, maxChars = 20_000): string {
  const text = typeof value === "string" ? value : (JSON.stringify(value, undefined, 2) ?? "");
  return text.length > maxChars ? `${text.slice(0, maxChars)}…` : text;
}

/** The start of a value, on one line. */
export function formatBrief(value: unknown): string {
  return formatValue(value, 200).replace(/\s+/g, " ");
}

export function parseOrKeep(text: string): Json {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

export type JsonObject = { [key: string]: Json };

/** `value` must have come from JSON. */
export function isJsonObject(value: unknown): value is JsonObject {
  return value instanceof Object && !Array.isArray(value);
}
