// The history as AG-UI's messages.

import { type Json, toJsonText } from "../../common/json.ts";
import { MAX_PAGE_CHARS, MAX_PAGE_ITEMS } from "../../common/limits.ts";
import { type Attachment, isInline, type ProviderCall } from "../../kernel/events/values.ts";
import type { Message } from "../../kernel/log/messages.ts";
import { jobOutcome, otherAuthor } from "../frontend.ts";
import type { ConversationPort } from "../port.ts";
import { reasoningId } from "../reply-parts.ts";
import type { ShowFiles } from "../shown-files.ts";

/** A snapshot is built in memory, apart from its files, so its size is limited. */
const MAX_SNAPSHOT_CHARS = 2 * MAX_PAGE_CHARS;
const MAX_MESSAGE_CHARS = MAX_PAGE_CHARS;
const MAX_PAGES = 8;
const LEFT_OUT = "[Left out: this is too large. GET /chat/:id has it.]";

export function resultContent(
  { result, error }: { result?: Json; error?: string },
  files: Attachment[] = [],
): string | object[] {
  return contentOf(error ?? (typeof result === "string" ? result : toJsonText(result)), files);
}

/**
 * The provider's own calls in a reply, and their results. An entry with no arguments only carries the result of an
 * earlier call. If a reply has paused, or waits for the agent's tools, a result may come in the next reply.
 */
export function providerCallsOf(
  reply: Pick<Message & { role: "assistant" }, "providerCalls" | "finishReason" | "toolCalls">,
): {
  calls: ProviderCall[];
  results: { id: string; toolCallId: string; content: string | object[]; error?: string }[];
} {
  const { providerCalls = [], finishReason, toolCalls } = reply;
  const continues = finishReason === "paused" || toolCalls.length > 0;
  return {
    calls: providerCalls.filter((call) => call.arguments !== ""),
    results: providerCalls
      .filter(({ result, error }) => !continues || result !== undefined || error !== undefined)
      .map((call) => ({
        id: `${call.id}:result`,
        toolCallId: call.id,
        content: resultContent(call),
        error: call.error,
      })),
  };
}

/**
 * The history up to `seq`. A snapshot is the protocol's only way to retract something. Clients keep their reasoning
 * messages unless a snapshot has some, so the reasoning message `blankId` is sent empty.
 */
export function snapshotOf(
  conversation: ConversationPort,
  show: ShowFiles,
  reader: string,
  seq: number,
  blankId?: string,
): object[] {
  const newestFirst: object[][] = [];
  let chars = 0;
  for (const message of messagesBefore(conversation, seq)) {
    const whole = agUiMessagesOf(conversation, message, show, reader);
    const { length } = JSON.stringify(whole);
    const isTooLarge = length > MAX_MESSAGE_CHARS && message.role !== "assistant";
    chars += isTooLarge ? LEFT_OUT.length : length;
    if (chars > MAX_SNAPSHOT_CHARS && newestFirst.length > 0) break;
    const content = message.role === "user" && message.job ? { ...message.job, result: LEFT_OUT } : LEFT_OUT;
    newestFirst.push(isTooLarge ? whole.map((item) => ({ ...item, content })) : whole);
  }
  const messages = newestFirst.reverse().flat();
  if (blankId !== undefined) messages.push({ id: blankId, role: "reasoning", content: "" });
  return messages;
}

function* messagesBefore(conversation: ConversationPort, seq: number): Generator<Message> {
  let before = seq < conversation.state.seq ? `${seq + 1}` : undefined;
  for (let pages = 0; pages < MAX_PAGES; pages++) {
    const page = conversation.messages({ before, limit: MAX_PAGE_ITEMS });
    yield* page.messages.reverse();
    before = page.before;
    if (before === undefined) return;
  }
}

function agUiMessagesOf(conversation: ConversationPort, message: Message, show: ShowFiles, reader: string): object[] {
  const { id, role } = message;
  if (role === "user" && message.job) {
    const content = { ...jobOutcome(conversation, id, message.job), attachments: message.attachments && show(message) };
    return [{ id, role: "activity", activityType: "job", content }];
  }
  if (role === "user")
    return [
      { id, role, name: otherAuthor(message.author, reader), content: contentOf(message.content, show(message)) },
    ];
  if (role === "tool")
    return [
      {
        id,
        role,
        toolCallId: message.toolCall.id,
        content: resultContent(message, show(message)),
        error: message.error,
      },
    ];
  const { reasoning, content, sources } = message;
  const provider = providerCallsOf(message);
  const calls = [...message.toolCalls, ...provider.calls].map(({ id, name, arguments: text }) => ({
    id,
    type: "function",
    function: { name, arguments: text },
  }));
  const reply = {
    id,
    role,
    name: message.author,
    content: content || undefined,
    toolCalls: calls.length > 0 ? calls : undefined,
    metadata: sources && { sources },
  };
  return [
    ...(reasoning ? [{ id: reasoningId(id), role: "reasoning", content: reasoning }] : []),
    ...(reply.content || reply.toolCalls ? [reply] : []),
    ...provider.results.map((result) => ({ ...result, role: "tool" })),
  ];
}

function contentOf(content: string, attachments: Attachment[]): string | object[] {
  if (attachments.length === 0) return content;
  const media = attachments.map(({ mediaType: mimeType, url, name, forModel }) => {
    const source = isInline(url)
      ? { type: "data", value: url.slice(url.indexOf(",") + 1) }
      : { type: "url", value: url };
    const metadata = name !== undefined || forModel === false ? { filename: name, forModel } : undefined;
    return {
      type: /^(image|audio|video)\//.exec(mimeType)?.[1] ?? "document",
      source: { ...source, mimeType },
      metadata,
    };
  });
  return content === "" ? media : [{ type: "text", text: content }, ...media];
}
