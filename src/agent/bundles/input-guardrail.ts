import { toBase64 } from "@exodus/bytes/base64.js";
import type { MaybePromise } from "../../common/async.ts";
import type { Json } from "../../common/json.ts";
import { everyMatchOf } from "../../common/text.ts";
import { isRefusal, textConverterOf, textOfDocument } from "../../features/files/converters.ts";
import { FileEnds } from "../../features/files/signature.ts";
import { type Context, opener, type UserMessage } from "../../kernel/definition/context.ts";
import type { Definition } from "../../kernel/definition/definition.ts";
import { type Attachment, isInline, isRemote } from "../../kernel/events/values.ts";
import { isText } from "../../models/attachments.ts";
import { readText } from "../../models/files.ts";
import { type Bundle, definitionOf } from "../agent.ts";

/** The options of `inputGuardrail`. */
export interface InputGuardrailOptions {
  /** A longer message, comment or answer to a question is refused before any pattern runs. */
  maxChars?: number;
  /** A message that matches one of these is refused. */
  block?: readonly RegExp[];
  /** Every match of these is replaced, before anything is stored. */
  redact?: readonly RegExp[];
  /** Default: `[redacted]`. */
  replacement?: string;
  /**
   * Gets the redacted message. An answer's comment, and the values of an answer to a question, come as a message too.
   * Return a reason to refuse the message. If `check` throws, the sender gets an error.
   */
  check?(message: UserMessage, context: Context): MaybePromise<string | undefined>;
}

/** More than any model's context holds. */
const MAX_CHECKED_BYTES = 8 * 1024 * 1024;
const TOO_LONG = "The file is too long to be checked.";

/** The characters to normalise: all except those that expand to whole words, which would multiply a text's size. */
const NORMALISED = /[^\u3300-\u3357\ufdfa\ufdfb]+/g;

/**
 * Refuses or redacts whatever a user sends for the model to read, before it reaches the log: messages, text files,
 * documents that a bundle converts, the names and addresses of files, and answers to calls.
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
  const cleanFile = async (file: Attachment, context: Context, agent: Definition): Promise<Attachment> => {
    requireClean(file.mediaType, context);
    // The signature in an address may look like anything, and redacting it would break the address.
    if (isRemote(file.url)) clean(file.url, context);
    if (isText(file) && (file.size ?? 0) > MAX_CHECKED_BYTES) context.stopSync(TOO_LONG);
    const text = await (isText(file) ? readText(file, opener(context)) : readDocument(file, context, agent));
    const cleaned = text && clean(text, context);
    const url =
      cleaned === text
        ? file.url
        : `data:text/plain;charset=utf-8;base64,${toBase64(new TextEncoder().encode(cleaned))}`;
    // A document cannot be edited, so its redacted text takes its place.
    const mediaType = cleaned === text || isText(file) ? file.mediaType : "text/plain";
    return { ...file, mediaType, url, name: file.name && clean(file.name, context) };
  };
  const cleanFiles = async (
    holder: Pick<UserMessage, "attachments">,
    context: Context,
    agent: Definition,
  ): Promise<void> => {
    const files = blocked.length + redacted.length > 0 ? (holder.attachments ?? []) : [];
    for (const [index, file] of files.entries()) files[index] = await cleanFile(file, context, agent);
  };
  const checkLength = (text: string, context: Context): void => {
    if (text.length > maxChars) context.stopSync(`The message is longer than ${maxChars} characters.`);
  };
  const runCheck = async (message: UserMessage, context: Context): Promise<void> => {
    const reason = await check?.(message, context);
    if (reason) context.stopSync(reason);
  };
  const cleanMessage = async (message: UserMessage, context: Context, agent: Definition): Promise<void> => {
    checkLength(message.content, context);
    message.content = clean(message.content, context);
    await cleanFiles(message, context, agent);
    await runCheck(message, context);
  };

  return (agent) => {
    const definition = definitionOf(agent);
    agent.onUserMessage(({ message, context }) => cleanMessage(message, context, definition));
    agent.onAnswer(async ({ answer, toolCall, kind, context }) => {
      // Edited parameters are refused and not redacted, because nobody has approved the redacted ones.
      if (answer.params) mapText(answer.params, (text) => requireClean(text, context));
      // A person types the answer to a question. Other results come from code, and may be long or hold timestamps.
      const isTyped = kind === "question";
      const typedText = (): string => (isTyped ? valuesOf([answer.result ?? null, answer.error ?? null]) : "");
      checkLength(typedText(), context);
      answer.error &&= clean(answer.error, context);
      answer.result &&= mapText(answer.result, (text) => clean(text, context), isTyped);
      const content = typedText();
      if (content) await runCheck({ id: toolCall.id, content }, context);
      await cleanFiles(answer, context, definition);
      if (!answer.comment) return;
      const comment = { id: toolCall.id, content: answer.comment };
      await cleanMessage(comment, context, definition);
      answer.comment = comment.content;
    });
  };
}

/** The text that a model could come to read for a file that is not text. It is undefined if the file has none. */
async function readDocument(file: Attachment, context: Context, agent: Definition): Promise<string | undefined> {
  if (isRemote(file.url) || agent.converters.size === 0) return undefined;
  const facts = { mediaType: file.mediaType, size: file.size ?? 0 };
  if (isInline(file.url)) {
    // A `data:` URL that claims to be an image gets its true type only when it is stored.
    const bytes = await (await context.readFile(file)).bytes();
    const ends = new FileEnds();
    ends.read(bytes);
    Object.assign(facts, ends.detect(file.mediaType), { size: bytes.length });
  }
  const converter = textConverterOf(agent, facts);
  if (!converter) return undefined;
  const open = async (): Promise<ReadableStream<Uint8Array>> => (await context.readFile(file)).stream();
  let text = "";
  try {
    for await (const piece of textOfDocument(converter, { ...facts, open }, context)) {
      text += piece;
      if (text.length > MAX_CHECKED_BYTES) break;
    }
  } catch (error) {
    // The model gets no text of a file that the converter refuses.
    if (isRefusal(error)) return undefined;
    throw error;
  }
  return text.length > MAX_CHECKED_BYTES ? context.stopSync(TOO_LONG) : text;
}

/** The value with `change` applied to every string and key. With `withNumbers`, a number that changes becomes a string. */
function mapText(value: Json, change: (text: string) => string, withNumbers = false): Json {
  if (typeof value === "string") return change(value);
  if (typeof value === "number" && withNumbers) {
    const changed = change(`${value}`);
    return changed === `${value}` ? value : changed;
  }
  if (value === null || typeof value !== "object") return value;
  const mapItem = (item: Json): Json => mapText(item, change, withNumbers);
  if (Array.isArray(value)) return value.map(mapItem);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [change(key), mapItem(item)]));
}

/** The strings and numbers in `value`, each on its own line. */
function valuesOf(value: Json): string {
  if (value === null || typeof value === "boolean") return "";
  return typeof value === "object" ? Object.values(value).map(valuesOf).filter(Boolean).join("\n") : `${value}`;
}
