// Checks on a posted body that run before its schema does.

import { describeLimit } from "../common/amounts.ts";
import { TurnlogError } from "../common/error.ts";
import { isRecord } from "../common/json.ts";
import { type HttpLimits, MAX_LIST_ITEMS } from "../common/limits.ts";

/** Replaces a string, or a whole message, that was dropped from a body over `maxBodyBytes`. */
export const NOT_KEPT = "\0not kept";

export function isWhole(value: unknown): boolean {
  // The value's depth has not been checked yet, so this avoids recursion.
  const values = [value];
  for (const item of values)
    if (typeof item === "object" && item !== null) for (const inner of Object.values(item)) values.push(inner);
  return !values.includes(NOT_KEPT);
}

/** Refuses a part of a posted history that is needed, and was too large to keep. */
export function assertWhole(value: unknown, { maxBodyBytes }: Pick<HttpLimits, "maxBodyBytes">): void {
  if (!isWhole(value))
    throw new TurnlogError(
      "too_large",
      `The new message is larger than ${describeLimit("maxBodyBytes", maxBodyBytes)}. Upload a large file to /chat/:id/files, and send its url.`,
    );
}

/**
 * Limits the total length of the lists that `holders` have as `field`. Call it before zod does its checks: zod
 * describes every invalid item before it checks a length, and a description takes a hundred times the item's memory.
 */
export function checkItems(field: string, holders: unknown[], max = MAX_LIST_ITEMS): void {
  const lists = holders.map((holder) => (isRecord(holder) ? holder[field] : undefined));
  const items = lists.reduce((sum: number, list) => sum + (Array.isArray(list) ? list.length : 0), 0);
  if (items > max) throw new TurnlogError("too_large", `${field}: over ${max} items.`);
}

export function bodyTooLarge({ maxBodyBytes }: HttpLimits): TurnlogError {
  return new TurnlogError(
    "too_large",
    `The request is larger than ${describeLimit("maxBodyBytes", maxBodyBytes)}. Upload a large file to /chat/:id/files, and send its url.`,
  );
}
