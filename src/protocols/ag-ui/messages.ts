// The log as AG-UI messages.
import { type Json, toJsonText } from "../../common/json.ts";
import { MAX_PAGE_CHARS, MAX_PAGE_ITEMS } from "../../common/limits.ts";
import type { Payload } from "../../events/values.ts";
import type { Log } from "../../log/log.ts";
import type { Message } from "../../log/messages.ts";
import { readState } from "../../log/pages.ts";
import { reasoningId } from "../draft.ts";

/** A client sends a snapshot back with every run, so it has to stay well within a request's size. */
const MAX_SNAPSHOT_CHARS = 2 * MAX_PAGE_CHARS;
const MAX_MESSAGE_CHARS = MAX_PAGE_CHARS;
const MAX_PAGES = 8;
const LEFT_OUT = "[Left out: this is too large. GET /chat/:id has it.]";

export interface AgUiEvent {
  type: string;
  [field: string]: unknown;
}

export function resultText({ result, error }: { result?: Json; error?: string }): string {
  return error ?? (typeof result === "string" ? result : toJsonText(result));
}

/**
 * The history up to `seq`, which is the protocol's only way to take something back. Clients keep their reasoning
 * unless a snapshot has some, so the reasoning `blankId` is emptied by name.
 */
export function messagesSnapshot(log: Log, seq: number, blankId?: string): AgUiEvent {
  const newestFirst: object[][] = [];
  let chars = 0;
  for (const message of messagesBefore(log, seq)) {
    const whole = messagesOf(message);
    const { length } = JSON.stringify(whole);
    const isTooLarge = length > MAX_MESSAGE_CHARS && message.role !== "assistant";
    chars += isTooLarge ? LEFT_OUT.length : length;
    if (chars > MAX_SNAPSHOT_CHARS && newestFirst.length > 0) break;
    newestFirst.push(isTooLarge ? whole.map((item) => ({ ...item, content: LEFT_OUT })) : whole);
  }
  const messages = newestFirst.reverse().flat();
  if (blankId !== undefined) messages.push({ id: blankId, role: "reasoning", content: "" });
  return { type: "MESSAGES_SNAPSHOT", messages };
}

function* messagesBefore(log: Log, seq: number): Generator<Message> {
  let before = seq < log.state.seq ? `${seq + 1}` : undefined;
  for (let pages = 0; pages < MAX_PAGES; pages++) {
    const page = readState(log, { before, limit: MAX_PAGE_ITEMS });
    yield* page.messages.reverse();
    before = page.before;
    if (before === undefined) return;
  }
}

function messagesOf(message: Message): object[] {
  const { id, role } = message;
  if (role === "user") return [{ id, role, content: userContent(message) }];
  if (role === "tool")
    return [{ id, role, toolCallId: message.toolCall.id, content: resultText(message), error: message.error }];
  const { reasoning, content } = message;
  const calls = message.toolCalls.map(({ id, ...call }) => ({ id, type: "function", function: call }));
  const reply = { id, role, content: content || undefined, toolCalls: calls.length > 0 ? calls : undefined };
  return [
    ...(reasoning ? [{ id: reasoningId(id), role: "reasoning", content: reasoning }] : []),
    ...(reply.content || reply.toolCalls ? [reply] : []),
  ];
}

function userContent({ content, attachments }: Payload): string | object[] {
  if (!attachments?.length) return content;
  const media = attachments.map(({ mediaType: mimeType, url }) => {
    const prefix = `data:${mimeType};base64,`;
    const source = url.startsWith(prefix)
      ? { type: "data", value: url.slice(prefix.length) }
      : { type: "url", value: url };
    return { type: /^(image|audio|video)\//.exec(mimeType)?.[1] ?? "document", source: { ...source, mimeType } };
  });
  return content === "" ? media : [{ type: "text", text: content }, ...media];
}
