// What `useChat` posts. The schemas are lazy, so an app that never gets such a request never builds them.

import * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import { isRecord, type Json } from "../../common/json.ts";
import { type HttpLimits, MAX_ANSWERS, MAX_NAME_CHARS } from "../../common/limits.ts";
import { AnswerInput, MessageInput } from "../../kernel/events/inputs.ts";
import { checkId, parseInput, parsePart } from "../../kernel/events/parse.ts";
import type { Attachment } from "../../kernel/events/values.ts";
import { type Answer, bodyOf, type Intent } from "../frontend.ts";
import { assertWhole, checkItems } from "../posted.ts";

export const PostedMessage = z.lazy(() =>
  z.object({
    id: z.string(),
    role: z.enum(["user", "assistant"]),
    metadata: z.unknown().optional(),
    parts: z.array(z.looseObject({ type: z.string() })),
  }),
);
type PostedMessage = z.infer<typeof PostedMessage>;

export const AiSdkInput = z.lazy(() =>
  z.looseObject({
    id: z.string(),
    messages: z.array(z.unknown()),
    trigger: z.enum(["submit-message", "regenerate-message"]).nullish(),
    messageId: z.string().nullish(),
    /** The id for the turn of an edit or a regeneration, so that a repeated request runs nothing new. */
    requestId: z.string().nullish(),
  }),
);

const MessageId = z.lazy(() => z.string().min(1).max(MAX_NAME_CHARS));
export const StopInput = z.lazy(() => z.strictObject({ messageId: MessageId }));
const Redo = z.lazy(() => z.object({ after: MessageId.optional(), messageId: MessageId.optional() }));

export interface ChatIntent extends Intent {
  /**
   * Regenerate a reply that follows no user message: the one with `messageId`, or else the newest, which must follow
   * `after`.
   */
  redo?: z.infer<typeof Redo>;
  /** The id of the client's last message, if that message is a reply. */
  replyId?: string;
}

/**
 * Reads the message that `messageId` names, or else the last one. For a new message, it also reads the answers in the
 * reply before it.
 */
export function readRequest(json: unknown, limits: HttpLimits): { conversationId: string; intent: ChatIntent } {
  const { id, messages, trigger, messageId, requestId, ...extra } = parsePart(AiSdkInput, json);
  const conversationId = checkId("id", id, limits.maxIdChars);
  const turn = checkId("requestId", requestId ?? crypto.randomUUID(), limits.maxIdChars);
  const body = bodyOf(extra, limits);
  const regenerates = trigger === "regenerate-message";
  const redoing = (after?: string): ReturnType<typeof readRequest> => {
    const redo = parsePart(Redo, { after, messageId: messageId ?? undefined });
    return { conversationId, intent: { turn, body, answers: [], redo } };
  };
  if (messages.length === 0 && regenerates) return redoing();
  if (messages.length === 0) throw new TurnlogError("invalid_request", "messages: expected at least one.");
  const named = regenerates ? undefined : messages.findLast((one) => isRecord(one) && one.id === messageId);
  checkItems("parts", [named ?? messages.at(-1), messages.at(-2)]);
  const picked = named ?? messages.at(-1);
  // Only the answers of a reply are needed, so the rest of it may have been dropped.
  if (!isRecord(picked) || picked.role !== "assistant") assertWhole(picked, limits);
  const { message } = parsePart(Picked, { message: picked });

  if (message.role === "user") {
    const again = regenerates ? "regenerate" : named ? "edit" : undefined;
    const before = again ? undefined : PostedMessage.safeParse(messages.at(-2)).data;
    const answers = before?.role === "assistant" ? answersOf(before, limits) : [];
    const mayBeRepeat = again === "edit" && !requestId;
    return {
      conversationId,
      intent: { turn, body, again, mayBeRepeat, message: userMessageOf(message, limits), answers },
    };
  }
  if (regenerates) return redoing(message.id);
  // An answer is safe to repeat, so it does not need the request's id.
  const answers = answersOf(message, limits);
  return {
    conversationId,
    intent: { turn: answers.length > 0 ? crypto.randomUUID() : turn, body, answers, replyId: message.id },
  };
}

const Picked = z.lazy(() => z.object({ message: PostedMessage }));

function userMessageOf({ id, parts, metadata }: PostedMessage, limits: HttpLimits): Intent["message"] {
  const texts = parts.filter(({ type }) => type === "text").map(({ text }) => text);
  if (texts.some((text) => typeof text !== "string"))
    throw new TurnlogError("invalid_request", "parts: the `text` of a text part must be a string.");
  const attachments = parts
    .filter(({ type }) => type === "file")
    .map((part) => ({
      mediaType: part.mediaType,
      name: part.filename ?? undefined,
      url: part.url,
      forModel: forModelOf(part),
    }));
  return { ...parseInput(MessageInput, { id, content: texts.join("\n"), attachments, meta: metadata }, limits), id };
}

/** A file part has no field of its own for `forModel`. The value is validated with the rest of the attachment. */
function forModelOf({ providerMetadata }: Record<string, unknown>): unknown {
  return isRecord(providerMetadata) && isRecord(providerMetadata.turnlog)
    ? providerMetadata.turnlog.forModel
    : undefined;
}

/**
 * Reads the answers in the last step, the only one that can wait. It takes decisions and outcomes, and never a tool's
 * name or input.
 */
function answersOf({ parts }: PostedMessage, limits: HttpLimits): Answer[] {
  const step = parts.slice(parts.findLastIndex(({ type }) => type === "step-start") + 1);
  if (step.length > MAX_ANSWERS) throw new TurnlogError("too_large", `parts: a step has at most ${MAX_ANSWERS}.`);
  return step.flatMap((part) => {
    const given = answerOf(part);
    if (!given || typeof part.toolCallId !== "string") return [];
    const toolCallId = checkId("toolCallId", part.toolCallId, limits.maxIdChars);
    assertWhole(given, limits);
    const answer = parseInput(AnswerInput, given, limits);
    const attachments: PostedFile[] = [];
    const result = answer.result && withoutFiles(answer.result, attachments);
    return [
      { ...(attachments.length > 0 ? parseInput(AnswerInput, { result, attachments }, limits) : answer), toolCallId },
    ];
  });
}

function answerOf({ state, approval, providerExecuted, output, errorText }: PostedMessage["parts"][number]): unknown {
  if (state === "approval-responded" && isRecord(approval))
    return { approved: approval.approved, comment: approval.reason };
  if (providerExecuted) return undefined;
  if (state === "output-error") return { error: errorText };
  return state === "output-available" ? { result: output ?? null } : undefined;
}

type PostedFile = Omit<Attachment, "forModel"> & { forModel?: unknown };

const MEDIA_URL = /^data:((?:image|audio|video)\/[\w.+-]+|application\/pdf);base64,/i;
/** A file part of a message, and the AI SDK's and MCP's parts of a tool's result. */
const FILE_PART = /^(?:file|image|audio|media|(?:file|image)-(?:data|url))$/;

/** Moves the files in a client-side tool's output into `found`, and leaves a note in place of each. */
function withoutFiles(value: Json, found: PostedFile[]): Json {
  const file = fileOf(value);
  if (file) return `[file ${found.push(file)} (${file.mediaType}), attached]`;
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => withoutFiles(item, found));
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withoutFiles(item, found)]));
}

function fileOf(value: unknown): PostedFile | undefined {
  if (typeof value === "string") {
    const mediaType = MEDIA_URL.exec(value)?.[1];
    return mediaType === undefined ? undefined : { mediaType, url: value };
  }
  if (!isRecord(value) || typeof value.type !== "string" || !FILE_PART.test(value.type)) return undefined;
  const { mimeType, mediaType = mimeType, data, url = data, filename } = value;
  if (typeof mediaType !== "string" || typeof url !== "string") return undefined;
  const file = { mediaType, name: typeof filename === "string" ? filename : undefined, forModel: forModelOf(value) };
  if (/^(?:data:|\/(?:.*\/)?chat\/[^/]+\/files\/)/.test(url)) return { ...file, url };
  // Any other address stays in the result as text, because it may be one that only the browser can open.
  return url === data && /^[\w+/=\s]+$/.test(url) ? { ...file, url: `data:${mediaType};base64,${url}` } : undefined;
}
