import type * as z from "zod";
import { describeLimit } from "../../common/amounts.ts";
import { describeIssues, TurnlogError } from "../../common/error.ts";
import { type Json, parseBounded, toJsonText } from "../../common/json.ts";
import { exceedsBytes } from "../../common/text.ts";
import type { Registration } from "../events/target.ts";

/** A named JSON value, of which each conversation has its own copy. Create one with `store`. */
export interface Store<Value = unknown> {
  readonly name: string;
  /** The value until the first write. */
  readonly initial: Value;
  /**
   * Validates every write. Its defaults also fill in fields that are missing from a value stored under an older schema.
   */
  readonly schema?: z.ZodType<Value>;
  /** Whether clients may read the store and receive its `StoreChanged` events. */
  readonly public?: boolean;
  /** Whether regenerating or editing a message restores the value that the store had at that message. */
  readonly rewind?: boolean;
}

/**
 * A store as one phase of a turn, such as a tool call, sees it. Writes are stored together with that phase's outcome.
 */
export interface StoreHandle<Value> {
  get(): Value;
  /**
   * Replaces the value. If the value that `get` returned has changed by the end of the phase, the write is a conflict.
   */
  set(value: Value): void;
  /** Applies `change`, which must be pure: it runs again if another phase has written the store in the meantime. */
  update(change: (value: Value) => Value): void;
  /** Calls `listener` with each newly stored value, until the listener is removed or the Durable Object sleeps. */
  onChange(listener: (value: Value) => void): Registration;
}

/**
 * Defines a store. List it in the agent's `stores`, and read it with `context.getStore`.
 *
 * @example
 * const cart = store({ name: "cart", schema: z.array(z.string()), initial: [], public: true });
 */
export function store<Value>(
  options: Store<Value> & { schema: z.ZodType<Value>; initial: NoInfer<Value> },
): Store<Value>;
export function store<Value>(options: Store<Value>): Store<Value>;
export function store<Value>(options: Store<Value>): Store<Value> {
  if (!/^[a-z0-9][\w.-]{0,63}$/i.test(options.name)) {
    throw new TurnlogError(
      "misconfigured",
      `Store ${JSON.stringify(options.name)} needs a name of 1 to 64 letters, digits, "_", "." or "-" that starts with a letter or digit.`,
    );
  }
  return options;
}

/**
 * Validates a value that is written to a store, and returns the JSON to store. Throws if it is invalid or too large.
 */
export function storedText({ name, schema }: Store, value: unknown, maxBytes: number): string {
  const checked = schema?.safeParse(value);
  if (checked?.error) throw new TurnlogError("invalid_request", `Store "${name}": ${describeIssues(checked.error)}`);
  const text = toJsonText(checked ? checked.data : value);
  if (exceedsBytes(text, maxBytes)) {
    throw new TurnlogError(
      "too_large",
      `Store "${name}": the value is larger than ${describeLimit("maxStoreBytes", maxBytes)}.`,
    );
  }
  parseBounded(text);
  return text;
}

/**
 * The JSON of a stored value as the store's current schema parses it, with new defaults added and removed fields
 * dropped. If the schema rejects the value, or would transform it again on every read, the stored JSON is returned
 * unchanged so that no data is lost.
 */
export function currentText({ schema }: Store, stored: Json): string {
  const applySchema = (text: string): string => {
    try {
      return schema ? toJsonText(schema.parse(JSON.parse(text))) : text;
    } catch {
      return text;
    }
  };
  const text = toJsonText(stored);
  const parsed = applySchema(text);
  return parsed === text || applySchema(parsed) === parsed ? parsed : text;
}
