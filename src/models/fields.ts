import { isRecord, type Json } from "../common/json.ts";

// Lenient accessors for a provider's JSON and for schemas. A missing, null or mistyped field reads as an empty value.

/** An object that came from `JSON.parse`. */
export type Fields = { readonly [key: string]: Json };

const NO_FIELDS: Fields = Object.freeze({});
const NO_ITEMS: readonly Json[] = [];

export function fieldsOf(value: Json | undefined): Fields;
export function fieldsOf(value: unknown): Record<string, unknown>;
export function fieldsOf(value: unknown): Record<string, unknown> {
  return isRecord(value) ? value : NO_FIELDS;
}

export function itemsOf(value: Json | undefined): readonly Json[];
export function itemsOf(value: unknown): readonly unknown[];
export function itemsOf(value: unknown): readonly unknown[] {
  return Array.isArray(value) ? value : NO_ITEMS;
}

export function objectsOf(value: Json | undefined): Fields[] {
  return itemsOf(value).map((item) => fieldsOf(item));
}

/** Reads a string. Some servers send text that looks like a number as a JSON number. */
export function textOf(value: unknown): string {
  if (typeof value === "string") return value;
  return typeof value === "number" ? String(value) : "";
}

export function countOf(value: unknown): number {
  return typeof value === "number" && value > 0 && Number.isFinite(value) ? value : 0;
}

/** A call's arguments as JSON text, even if the provider sent them already parsed. */
export function argumentsOf(value: Json | undefined): string {
  return typeof value === "object" && value !== null ? JSON.stringify(value) : textOf(value);
}
