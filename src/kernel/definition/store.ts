import type * as z from "zod";
import { describeIssues, TurnlogError } from "../../common/error.ts";
import { type Json, parseBounded, toJsonText } from "../../common/json.ts";
import { exceedsBytes } from "../../common/text.ts";
import type { Registration } from "../events/target.ts";

/** A named JSON value that each conversation has one of. Make one with `store`. */
export interface Store<Value = unknown> {
  readonly name: string;
  /** The value until the first write. */
  readonly initial: Value;
  /** Checks every write, and fills in what a value from before a change of schema lacks. */
  readonly schema?: z.ZodType<Value>;
  /** Clients may read it, and get its `StoreChanged` events. */
  readonly public?: boolean;
  /** Regenerating or editing a message takes the value back to what it was then. */
  readonly rewind?: boolean;
}

/** A store as one phase of a turn sees it. Writes are stored with that phase's outcome. */
export interface StoreHandle<Value> {
  get(): Value;
  /** If the value that `get` gave has changed by the phase's end, the write is refused as a conflict. */
  set(value: Value): void;
  /** `change` must be pure: it runs again if another phase has written the store in the meantime. */
  update(change: (value: Value) => Value): void;
  /** Calls `listener` with each stored value, until it is removed or the conversation's object sleeps. */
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

/** The JSON to store for a write, if the store takes it. */
export function storedText({ name, schema }: Store, value: unknown, maxBytes: number): string {
  const checked = schema?.safeParse(value);
  if (checked?.error) throw new TurnlogError("invalid_request", `Store "${name}": ${describeIssues(checked.error)}`);
  const text = toJsonText(checked ? checked.data : value);
  if (exceedsBytes(text, maxBytes)) {
    throw new TurnlogError("too_large", `Store "${name}": the value is over maxStoreBytes (${maxBytes} bytes).`);
  }
  parseBounded(text);
  return text;
}

/**
 * The JSON of a stored value as today's schema reads it, with new defaults and without dropped fields. A value that
 * the schema would refuse or convert a second time is given as it was stored, since nothing of it may be lost.
 */
export function currentText({ schema }: Store, stored: Json): string {
  const through = (text: string): string => {
    try {
      return schema ? toJsonText(schema.parse(JSON.parse(text))) : text;
    } catch {
      return text;
    }
  };
  const text = toJsonText(stored);
  const read = through(text);
  return read === text || through(read) === read ? read : text;
}
