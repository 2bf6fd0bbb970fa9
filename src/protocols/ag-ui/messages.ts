// The log as AG-UI messages.
import { type Json, toJsonText } from "../../common/json.ts";
import { MAX_PAGE_ITEMS } from "../../common/limits.ts";
import type { Log } from "../../conversation/log.ts";
import type { Message } from "../../conversation/messages.ts";
import { readState } from "../../conversation/pages.ts";
import type { Payload } from "../../events/values.ts";
import { reasoningId } from "../draft.ts";

/** A page is about 1 MiB, so a snapshot holds as much history as a client can send back in one body. */
const MAX_PAGES = 8;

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
  void log.commit();
  const pages: Message[][] = [];
  let before = seq < log.state.seq ? `${seq + 1}` : undefined;
  do {
    const page = readState(log, { before, limit: MAX_PAGE_ITEMS });
    pages.unshift(page.messages);
    before = page.before;
  } while (before !== undefined && pages.length < MAX_PAGES);
  const messages = pages.flat().flatMap(messagesOf);
  if (blankId !== undefined) messages.push({ id: blankId, role: "reasoning", content: "" });
  return { type: "MESSAGES_SNAPSHOT", messages };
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
