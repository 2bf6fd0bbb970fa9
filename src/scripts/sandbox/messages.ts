// The messages that prelude.ts sends to the host, and the replies that it gets.

import * as z from "zod";
import { TableError } from "../../tables/index.ts";
import { HostError } from "./host.ts";

const id = z.number();
const name = z.string();

export const messageSchema = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["call", "write", "result", "text", "lines"]), id, name }),
  z.object({ type: z.literal("rows"), id, name, sheet: z.union([z.string(), z.number()]).optional() }),
  z.object({ type: z.literal("list"), id }),
  z.object({ type: z.enum(["next", "close"]), id, reader: id }),
  z.object({ type: z.enum(["log", "return"]) }),
  z.object({ type: z.literal("throw"), text: z.string(), stack: z.string().optional(), code: z.string().optional() }),
]);

export type Message = z.infer<typeof messageSchema>;

/** `joinedItems` is split at this character, and becomes the `items` of the reply's value. */
export const SEPARATOR = "\x1f";

/** Settles the promise that the script got for the message with this `id`. */
export type Reply = { id: number } & (
  | { value: unknown; joinedItems?: string }
  /** The value is the text that the pieces make together. */
  | { pieces: AsyncIterable<string> }
  | { error: { code: string; message: string } }
);

/** Throws `error` again unless it is meant for the script. */
export function errorReply(id: number, error: unknown): Reply {
  if (error instanceof TableError) return { id, error: { code: "unreadable", message: error.message } };
  if (!(error instanceof HostError)) throw error;
  return { id, error: { code: error.code, message: error.message } };
}
