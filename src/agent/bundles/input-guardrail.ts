import { toBase64 } from "@exodus/bytes/base64.js";
import type { MaybePromise } from "../../common/async.ts";
import type { Json } from "../../common/json.ts";
import { everyMatchOf } from "../../common/text.ts";
import { type Context, opener, type UserMessage } from "../../kernel/definition/context.ts";
import { type Attachment, isRemote } from "../../kernel/events/values.ts";
import { isText } from "../../models/attachments.ts";
import { readText } from "../../models/files.ts";
import type { Bundle } from "../agent.ts";

/** The options of `inputGuardrail`. */
export interface InputGuardrailOptions {
  /** A longer message or comment is refused before any pattern runs. */
  maxChars?: number;
  /** A message that matches one of these is refused. */
  block?: readonly RegExp[];
  /** Every match of these is replaced, before anything is stored. */
  redact?: readonly RegExp[];
  /** Default: `[redacted]`. */
  replacement?: string;
  /**
   * Gets the redacted message, or an answer's comment as a message. Return a reason to refuse the message. If `check`
   * throws, the sender gets an error.
   */
  check?(message: UserMessage, context: Context): MaybePromise<string | undefined>;
}

/** More than any model's context holds. */
const MAX_CHECKED_BYTES = 8 * 1024 * 1024;

/** The characters to normalise: all except those that expand to whole words, which would multiply a text's size. */
const NORMALISED = /[^\u3300-\u3357\ufdfa\ufdfb]+/g;

/**
 * Refuses or redacts whatever a user sends for the model to read, before it reaches the log: messages, text files,
 * the names and addresses of files, and answers to calls.
 *
 * @example
 * agent.use(inputGuardrail({ maxChars: 4_000, redact: [/\b\d(?:[ -]?\d){12,18}\b/] }));
 */
export function inputGuardrail(options: InputGuardrailOptions): Bundle {
  const { maxChars = Infinity, block = [], redact = [], replacement = "[redacted]", check } = options;
  const blocked = block.map((pattern) => everyMatchOf(pattern));
  const redacted = redact.map((pattern) => everyMatchOf(pattern));
  const replace = (text: string): string =>
    redacted.reduce((left, pattern) => left.replace(pattern, () => replacement), text);

  const clean = (text: string, context: Context): string => {
    // Full-width letters and invisible characters read the same to a model, so patterns must see through them too.
    const plain = text.replace(NORMALISED, (run) => run.normalize("NFKC")).replace(/\p{Cf}/gu, "");
    if (blocked.some((pattern) => plain.search(pattern) >= 0 || text.search(pattern) >= 0))
      context.stopSync("The message is not allowed.");
    const cleaned = replace(plain);
    // A text is normalised only if it has something to redact.
    return cleaned === plain ? replace(text) : cleaned;
  };
  /** Refuses the message if `text` needs redacting. This is for values that redaction would make unusable. */
  const requireClean = (text: string, context: Context): string =>
    clean(text, context) === text ? text : context.stopSync("The message is not allowed.");
  const cleanFile = async (file: Attachment, context: Context): Promise<Attachment> => {
    requireClean(file.mediaType, context);
    // The signature in an address may look like anything, and redacting it would break the address.
    if (isRemote(file.url)) clean(file.url, context);
    if (isText(file) && (file.size ?? 0) > MAX_CHECKED_BYTES) context.stopSync("The file is too long to be checked.");
    const text = await readText(file, opener(context));
    const cleaned = text && clean(text, context);
    const url =
      cleaned === text
        ? file.url
        : `data:text/plain;charset=utf-8;base64,${toBase64(new TextEncoder().encode(cleaned))}`;
    return { ...file, url, name: file.name && clean(file.name, context) };
  };
  const cleanFiles = async (holder: Pick<UserMessage, "attachments">, context: Context): Promise<void> => {
    const files = blocked.length + redacted.length > 0 ? (holder.attachments ?? []) : [];
    for (const [index, file] of files.entries()) files[index] = await cleanFile(file, context);
  };
  const cleanMessage = async (message: UserMessage, context: Context): Promise<void> => {
    if (message.content.length > maxChars) context.stopSync(`The message is longer than ${maxChars} characters.`);
    message.content = clean(message.content, context);
    await cleanFiles(message, context);
    const reason = await check?.(message, context);
    if (reason) context.stopSync(reason);
  };

  return (agent) => {
    agent.onUserMessage(({ message, context }) => cleanMessage(message, context));
    agent.onAnswer(async ({ answer, toolCall, context }) => {
      // Edited parameters are refused and not redacted, because nobody has approved the redacted ones.
      if (answer.params) mapText(answer.params, (text) => requireClean(text, context));
      answer.error &&= clean(answer.error, context);
      answer.result &&= mapText(answer.result, (text) => clean(text, context));
      await cleanFiles(answer, context);
      if (!answer.comment) return;
      const comment = { id: toolCall.id, content: answer.comment };
      await cleanMessage(comment, context);
      answer.comment = comment.content;
    });
  };
}

/** The value with `change` applied to every string and key. */
function mapText(value: Json, change: (text: string) => string): Json {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((item) => mapText(item, change));
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [change(key), mapText(item, change)]));
}
