import * as z from "zod";
import { byteLength } from "../../common/text.ts";

/** Takes the place of what was redacted, and of a digest from which that could be guessed. */
export const REDACTED = "[redacted]";

/** Room for a PIN. A shorter text occurs inside ordinary words and numbers, and a redaction cannot be undone. */
const MIN_TEXT_BYTES = 4;
const MAX_TEXT_CHARS = 16_384;

const Text = z
  .string()
  .max(MAX_TEXT_CHARS, `expected at most ${MAX_TEXT_CHARS} characters. Redact it in parts, or give a \`messageId\``)
  .refine(
    (text) => byteLength(text.trim()) >= MIN_TEXT_BYTES,
    `too short to redact safely: expected at least ${MIN_TEXT_BYTES} bytes. Add the words around it, or give a \`messageId\``,
  )
  .refine((text) => text.isWellFormed(), "must not hold half of a surrogate pair")
  .refine((text) => text.length < MIN_TEXT_BYTES || !REDACTED.includes(text), "is a part of the placeholder itself");

export const RedactInput = z
  .strictObject({ messageId: z.string().optional(), text: Text.optional() })
  .refine(
    ({ messageId, text }) => (messageId === undefined) !== (text === undefined),
    "expected either `messageId` or `text`",
  );
/** One message, or a text wherever it occurs. */
export type RedactInput = z.infer<typeof RedactInput>;
