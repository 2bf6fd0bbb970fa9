// The kinds of effect that the outbox can hold. A `DeliveryOwed` event stores one, so these names never change.

import * as z from "zod";
import { JsonValue, ToolCall, Usage } from "./values.ts";

export const REQUEST_KINDS = ["reply", "summary", "title", "other"] as const;
/** What a request to a model is for. */
export type RequestKind = (typeof REQUEST_KINDS)[number];

function effect<Kind extends string, Shape extends z.ZodRawShape>(kind: Kind, shape: Shape) {
  return z.object({ kind: z.literal(kind), ...shape });
}

export function effectSchema() {
  return z.discriminatedUnion("kind", [
    effect("turnEnd", { turn: z.string() }),
    effect("file", { fileId: z.string(), bytes: z.number().optional() }),
    effect("onCancel", { turn: z.string(), toolCall: ToolCall }),
    effect("outcome", { toolCallId: z.string() }),
    effect("child", { op: z.enum(["start", "cancel", "erase"]), child: z.string(), toolCallId: z.string() }),
    /** A sub-agent sends its status to its parent. */
    effect("news", {}),
    effect("usage", {
      turn: z.string(),
      requestId: z.string(),
      request: z.enum(REQUEST_KINDS),
      usage: Usage.optional(),
      child: z.string().optional(),
      /** The ancestor whose hooks are to run, in place of this conversation's. */
      root: z.string().optional(),
      /** Whether the effect is for the spend caps or for the user's hooks. If this is absent, it is for both. */
      hooks: z.enum(["release", "user"]).optional(),
    }),
    effect("onErase", { reason: z.enum(["request", "retention", "parent"]), stores: z.record(z.string(), JsonValue) }),
    effect("title", { turn: z.string() }),
    effect("index", {}),
    effect("redact", {
      pointer: z.object({
        seq: z.number().optional(),
        fileId: z.string().optional(),
        start: z.number(),
        end: z.number(),
        escapes: z.number(),
      }),
      by: z.string(),
    }),
    effect("retitle", {}),
    effect("onRedact", {}),
  ]);
}

/** Something to be done outside the log, at least once. */
export type Effect = z.infer<ReturnType<typeof effectSchema>>;

/** Where a whole text is, in the JSON of the event at `seq` or in a text file, and how often it is JSON-escaped there. */
export type TextPointer = Extract<Effect, { kind: "redact" }>["pointer"];
