// The kinds of entry that the outbox can hold.

import * as z from "zod";
import { JsonValue, ToolCall, Usage } from "./values.ts";

export const RequestKind = z.enum(["reply", "summary", "title", "other"]);
/** What a request to a model is for. */
export type RequestKind = z.infer<typeof RequestKind>;

function errand<Kind extends string, Shape extends z.ZodRawShape>(kind: Kind, shape: Shape) {
  return z.object({ kind: z.literal(kind), ...shape });
}

/**
 * Where a text stands whole: in the JSON of the event at `seq` or in a text file, and how often it is JSON-escaped there.
 */
export const TextPointer = z.object({
  seq: z.number().optional(),
  fileId: z.string().optional(),
  start: z.number(),
  end: z.number(),
  escapes: z.number(),
});
export type TextPointer = z.infer<typeof TextPointer>;

export const Effect = z.discriminatedUnion("kind", [
  errand("turnEnd", { turn: z.string() }),
  errand("file", { fileId: z.string(), bytes: z.number().optional() }),
  errand("onCancel", { turn: z.string(), toolCall: ToolCall }),
  errand("outcome", { toolCallId: z.string() }),
  errand("child", { op: z.enum(["start", "cancel", "erase"]), child: z.string(), toolCallId: z.string() }),
  errand("news", {}),
  errand("usage", {
    turn: z.string(),
    requestId: z.string(),
    request: RequestKind,
    usage: Usage.optional(),
    child: z.string().optional(),
    /** The conversation above that is to be told, in place of this one. */
    root: z.string().optional(),
    /** Whether it is for the spend caps or for the user's hooks. Without it, it is for both. */
    hooks: z.enum(["release", "user"]).optional(),
  }),
  errand("onErase", { reason: z.enum(["request", "retention", "parent"]), stores: z.record(z.string(), JsonValue) }),
  errand("title", { turn: z.string() }),
  errand("index", {}),
  errand("redact", { pointer: TextPointer, by: z.string() }),
  errand("retitle", {}),
]);
/** Something to be done outside the conversation, at least once. */
export type Effect = z.infer<typeof Effect>;
