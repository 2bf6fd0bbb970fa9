// Checks on what a client has posted, for before a schema sees it.

import { TurnlogError } from "../common/error.ts";
import { isRecord } from "../common/json.ts";
import { type HttpLimits, MAX_LIST_ITEMS } from "../common/limits.ts";

/** Stands for a string, or a whole message, that a body over `maxBodyBytes` has lost. */
export const NOT_KEPT = "\0not kept";

export function isWhole(value: unknown): boolean {
  // It has not been checked for depth, so this does not recurse.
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
      `messages: what is new is over maxBodyBytes (${maxBodyBytes}). Upload a large file to /chat/:id/files, and send its url.`,
    );
}

/**
 * Bounds the lists that `holders` have as `field`, together. Call it before zod sees them: zod describes every item
 * that is wrong before it looks at a length, which takes a hundred times the item's own memory.
 */
export function checkItems(field: string, holders: unknown[], max = MAX_LIST_ITEMS): void {
  const lists = holders.map((holder) => (isRecord(holder) ? holder[field] : undefined));
  const items = lists.reduce((sum: number, list) => sum + (Array.isArray(list) ? list.length : 0), 0);
  if (items > max) throw new TurnlogError("too_large", `${field}: over ${max} items.`);
}

export function bodyTooLarge({ maxBodyBytes }: HttpLimits): TurnlogError {
  return new TurnlogError(
    "too_large",
    `The body is over maxBodyBytes (${maxBodyBytes}). Upload a large file to /chat/:id/files, and send its url.`,
  );
}
