// What an AG-UI client posts. Its `tools` are never read, because the server defines those.

import * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import { isRecord } from "../../common/json.ts";
import { type HttpLimits, MAX_ANSWERS } from "../../common/limits.ts";
import { AnswerInput, MessageInput } from "../../kernel/events/inputs.ts";
import { checkDepth, checkId, parseInput, parsePart } from "../../kernel/events/parse.ts";
import type { PendingCall } from "../../kernel/log/calls.ts";
import { type Answer, bodyOf, type Intent } from "../frontend.ts";
import { assertWhole, checkItems, isWhole } from "../posted.ts";
import { ContextEntries, type PostedData } from "./client-data.ts";

const Resume = z.lazy(() =>
  z.object({ interruptId: z.string(), status: z.enum(["resolved", "cancelled"]), payload: z.unknown().optional() }),
);
type Resume = z.infer<typeof Resume>;

export const AgUiInput = z.lazy(() =>
  z.object({
    threadId: z.string(),
    runId: z.string(),
    messages: z.array(z.unknown()),
    resume: z.array(Resume).max(MAX_ANSWERS).nullish(),
    forwardedProps: z.unknown().optional(),
    state: z.unknown().optional(),
    context: ContextEntries.nullish(),
  }),
);

const Content = z.lazy(() => {
  const source = z.object({ type: z.enum(["data", "url"]), value: z.string(), mimeType: z.string().nullish() });
  const parts = z.discriminatedUnion("type", [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({ type: z.enum(["image", "audio", "video", "document"]), source, metadata: z.unknown().optional() }),
  ]);
  const error = "expected a string, or parts of text and of media with a `data` or `url` source";
  return z.union([z.string(), z.array(parts)], { error });
});

const NewMessages = z.lazy(() =>
  z.object({
    message: z.object({ id: z.string(), content: Content }).optional(),
    results: z.array(z.object({ toolCallId: z.string(), content: Content, error: z.string().nullish() })),
  }),
);

export interface RunIntent extends Intent {
  threadId: string;
  runId: string;
  resume: Resume[];
  /** The run's `state` and `context`, if the run can start a turn. */
  data?: PostedData;
  /**
   * The ids of the calls whose results were too large to keep. Only the Durable Object knows whether such a result is
   * new, or one that the server sent.
   */
  tooLarge?: string[];
}

/** Reads the messages after the last assistant message: the tool results, and a user message if it is the last. */
export function readRequest(body: unknown, limits: HttpLimits): RunIntent {
  checkItems("resume", [body]);
  checkItems("context", [body]);
  const input = parsePart(AgUiInput, body);
  const threadId = checkId("threadId", input.threadId, limits.maxIdChars);
  const runId = checkId("runId", input.runId, limits.maxIdChars);
  const resume = input.resume ?? [];
  for (const { interruptId, payload } of resume) {
    checkId("interruptId", interruptId, limits.maxIdChars);
    checkDepth(payload, limits.maxJsonDepth);
  }

  const messages = input.messages.filter(isRecord);
  const tail = messages
    .slice(messages.findLastIndex(({ role }) => role === "assistant") + 1)
    .filter(({ role }) => role === "user" || role === "tool");
  if (tail.length > MAX_ANSWERS) throw new TurnlogError("too_large", `messages: at most ${MAX_ANSWERS} can be new.`);
  checkItems("content", tail);
  const last = tail.at(-1)?.role === "user" ? tail.at(-1) : undefined;
  assertWhole([last, isRecord(input.messages.at(-1)) || input.messages.at(-1)], limits);
  const { whole = [], cut = [] } = Object.groupBy(
    tail.filter(({ role }) => role === "tool"),
    (result) => (isWhole(result) ? "whole" : "cut"),
  );
  const { message, results } = parsePart(NewMessages, { message: last, results: whole });
  const props = input.forwardedProps ?? {};
  const { regenerate, ...own } = isRecord(props) ? props : { regenerate: false, value: props };
  const regenerates = message && regenerate === true;
  const intent: RunIntent = {
    threadId,
    runId,
    resume,
    body: bodyOf(own, limits),
    turn: regenerates ? runId : crypto.randomUUID(),
    again: regenerates ? "edit" : undefined,
    mayBeRepeat: regenerates,
    message: message && {
      ...parseInput(MessageInput, { id: message.id, ...postedPayload(message.content) }, limits),
      id: message.id,
    },
    answers: results.map(({ toolCallId, content, error }) => {
      if (error) return { toolCallId, error };
      const { content: result, attachments } = postedPayload(content);
      return {
        ...(attachments?.length ? parseInput(AnswerInput, { result, attachments }, limits) : { result }),
        toolCallId,
      };
    }),
    tooLarge: cut.map(({ toolCallId }) => `${toolCallId}`),
  };
  if (!hasNewInput(intent)) return intent;
  const data = { state: input.state, context: input.context ?? [] };
  checkDepth(data, limits.maxJsonDepth);
  return { ...intent, data };
}

/** Whether a run has input that can start a turn. Any other run only watches or cancels. */
export function hasNewInput({ message, answers, resume }: RunIntent): boolean {
  return message !== undefined || answers.length > 0 || resume.some(({ status }) => status === "resolved");
}

function postedPayload(content: z.infer<typeof Content>): { content: string; attachments?: object[] } {
  if (typeof content === "string") return { content };
  const attachments = content.flatMap((part) => {
    if (part.type === "text") return [];
    const { type, value, mimeType } = part.source;
    // Only a URL may lack a media type, and a provider needs to know only the general kind of a file that it fetches.
    const mediaType = mimeType ?? (part.type === "document" ? "application/pdf" : `${part.type}/unknown`);
    const { filename, forModel } = isRecord(part.metadata) ? part.metadata : {};
    const name = typeof filename === "string" && filename !== "" ? filename : undefined;
    return [{ mediaType, name, forModel, url: type === "url" ? value : `data:${mediaType};base64,${value}` }];
  });
  return { content: content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n"), attachments };
}

/** The JSON Schema of an answer to an approval. */
export const APPROVAL_SCHEMA = {
  type: "object",
  properties: { approved: { type: "boolean" }, comment: { type: "string" }, editedArgs: { type: "object" } },
  required: ["approved"],
};

const Decision = z.lazy(() =>
  z.object({
    payload: z.object({ approved: z.boolean(), comment: z.string().nullish(), editedArgs: z.unknown().optional() }),
  }),
);

/**
 * The answer that a `resume` entry gives to a call that waits for `kind`. An interrupt's id is the id of its call.
 * Cancelling one interrupt while resolving others denies or declines that call.
 */
export function answerOf(resume: Resume, kind: PendingCall["kind"] | undefined): Answer | undefined {
  const toolCallId = resume.interruptId;
  const isCancelled = resume.status === "cancelled";
  if (kind === "question" || kind === "signIn") {
    if (isCancelled) return { toolCallId, error: "The user declined." };
    // The server completes a sign-in. A client resolves that interrupt only because it cannot start a run otherwise.
    return kind === "signIn"
      ? undefined
      : { ...parsePart(AnswerInput, { result: resume.payload ?? null }), toolCallId };
  }
  if (isCancelled) return { toolCallId, approved: false };
  const { approved, comment, editedArgs } = parsePart(Decision, resume).payload;
  const given = { approved, comment: comment ?? undefined, params: editedArgs ?? undefined };
  return { ...parsePart(AnswerInput, given), toolCallId };
}
