import * as z from "zod";
import { MAX_APPENDED_MESSAGES } from "../../common/limits.ts";
import { At, Attachments } from "../../kernel/events/inputs.ts";
import { JsonValue } from "../../kernel/events/values.ts";

const AppendedMessage = z.strictObject({
  role: z.enum(["user", "assistant", "tool"], {
    error: "expected user, assistant or tool. Instructions belong to the agent",
  }),
  content: z
    .string()
    .nullish()
    .transform((content) => content ?? ""),
  id: z.string().nullish(),
  author: z.string().nullish(),
  created: At.nullish(),
  toolCalls: z
    .array(
      z.strictObject({
        id: z.string(),
        name: z.string(),
        arguments: z.union([z.string(), z.record(z.string(), JsonValue)]).default("{}"),
      }),
    )
    .nullish(),
  toolCallId: z.string().nullish(),
  attachments: Attachments.nullable(),
});
/** A message that is added to the history as it is. A `tool` message is the result of the call `toolCallId`. */
export type AppendedMessage = z.input<typeof AppendedMessage>;

export const AppendInput = z.strictObject({
  messages: z
    .array(AppendedMessage)
    .max(MAX_APPENDED_MESSAGES, `at most ${MAX_APPENDED_MESSAGES} at a time (MAX_APPENDED_MESSAGES)`),
});
export type AppendInput = z.infer<typeof AppendInput>;
