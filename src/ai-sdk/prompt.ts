// A history as the AI SDK's prompt.

import type {
  LanguageModelV4FilePart,
  LanguageModelV4Message,
  LanguageModelV4Prompt,
  LanguageModelV4TextPart,
  LanguageModelV4ToolResultPart,
  SharedV4ProviderOptions,
} from "@ai-sdk/provider";
import { isUrlSupported } from "@ai-sdk/provider-utils";
import { isRecord } from "../common/json.ts";
import type { AssistantMessage, Attachment, ModelMessage } from "../events/values.ts";
import { isInline, toInputParts, unreadable } from "../models/attachments.ts";
import { cacheMarks } from "../models/cache.ts";
import { fieldsOf, parseJson, textOf } from "../models/fields.ts";
import { toWireCall, toWireCallId } from "../models/http/body.ts";
import { partsOf, type ReplyPart } from "../models/reply.ts";
import type { Dialect } from "./dialect.ts";

export type AssistantPart = Extract<LanguageModelV4Message, { role: "assistant" }>["content"][number];
type UserPart = LanguageModelV4TextPart | LanguageModelV4FilePart;
type Result = Extract<ModelMessage, { role: "tool" }>;

/** Who a prompt is for. */
export interface Recipient extends Dialect {
  /** Whose fields go back with a reply. */
  origin?: string;
  withBinary: boolean;
  /** The addresses that the provider fetches itself. */
  supportedUrls: Record<string, RegExp[]>;
}

export function toPrompt(messages: readonly ModelMessage[], recipient: Recipient): LanguageModelV4Prompt {
  const writer = new PromptWriter(recipient);
  const marks = recipient.cacheMark ? cacheMarks(messages) : [];
  for (const [at, message] of messages.entries()) {
    writer.add(message, marks.includes(at) ? recipient.cacheMark : undefined);
    if (messages[at + 1]?.role !== "tool") writer.endResults();
  }
  return withoutHalfCalls(writer.prompt);
}

class PromptWriter {
  readonly prompt: LanguageModelV4Prompt = [];
  readonly #recipient: Recipient;
  /** How each call went out, by our id. Its result goes out the same way. */
  readonly #calls = new Map<string, Pick<LanguageModelV4ToolResultPart, "toolCallId" | "providerOptions">>();
  readonly #usedIds = new Set<string>();
  #results: LanguageModelV4ToolResultPart[] = [];
  #resultFiles: UserPart[] = [];

  constructor(recipient: Recipient) {
    this.#recipient = recipient;
  }

  add(message: ModelMessage, providerOptions: SharedV4ProviderOptions | undefined): void {
    const { role, content } = message;
    if (role === "tool") this.#results.push(this.#result(message, providerOptions));
    else if (role === "assistant") this.prompt.push({ role, content: this.#reply(message), providerOptions });
    else if (role === "system") this.prompt.push({ role, content: content.toWellFormed(), providerOptions });
    else this.prompt.push({ role, content: this.#userParts(content, message.attachments), providerOptions });
  }

  /** Gemini wants all the results of one reply in one message. */
  endResults(): void {
    if (this.#results.length > 0) this.prompt.push({ role: "tool", content: this.#results.splice(0) });
    if (this.#resultFiles.length === 0) return;
    // Strict servers refuse a user's message straight after a result.
    this.prompt.push(
      { role: "assistant", content: [textPart("(The files of these results follow.)")] },
      { role: "user", content: this.#resultFiles.splice(0) },
    );
  }

  #reply(message: AssistantMessage): AssistantPart[] {
    return partsOf(message, this.#recipient.origin).flatMap((part) => this.#replyPart(part) ?? []);
  }

  #replyPart(part: ReplyPart): AssistantPart | undefined {
    const quoted = isStored<SharedV4ProviderOptions>(part.quoted) ? part.quoted : undefined;
    switch (part.kind) {
      case "provider":
        return isStored<AssistantPart>(part.data) ? part.data : undefined;
      case "reasoning":
        return quoted && { type: "reasoning", text: part.content.toWellFormed(), providerOptions: quoted };
      case "text":
        return part.content || quoted ? { ...textPart(part.content), providerOptions: quoted } : undefined;
      case "toolCall": {
        const { id, metadata } = fieldsOf(part.data);
        const call = toWireCall(part.call);
        // A signature may cover the provider's own id, but some providers use the same ids in every reply.
        const toolCallId = id && !this.#usedIds.has(textOf(id)) ? textOf(id) : call.id;
        const sent = {
          toolCallId,
          providerOptions: isStored<SharedV4ProviderOptions>(metadata) ? metadata : undefined,
        };
        this.#usedIds.add(toolCallId);
        this.#calls.set(part.call.id, sent);
        return { type: "tool-call", toolName: call.name, input: parseJson(call.arguments) ?? {}, ...sent };
      }
    }
  }

  #result(message: Result, mark: SharedV4ProviderOptions | undefined): LanguageModelV4ToolResultPart {
    const call = this.#calls.get(message.toolCallId);
    const value = message.content.toWellFormed();
    const files = this.#userParts("", message.attachments);
    const isInside = files.length > 0 && this.#recipient.filesInResults;
    if (!isInside) this.#resultFiles.push(...files);
    const providerOptions = { ...call?.providerOptions };
    for (const [name, fields] of Object.entries(mark ?? {}))
      providerOptions[name] = { ...providerOptions[name], ...fields };
    return {
      type: "tool-result",
      toolCallId: call?.toolCallId ?? toWireCallId(message.toolCallId),
      toolName: message.name,
      output: isInside ? { type: "content", value: [textPart(value), ...files] } : { type: "text", value },
      providerOptions,
    };
  }

  #userParts(content: string, attachments: readonly Attachment[] = []): UserPart[] {
    const files = attachments.map((attachment) => this.#file(attachment));
    return content.trim() ? [textPart(content), ...files] : files;
  }

  #file(attachment: Attachment): UserPart {
    const { withBinary, supportedUrls, imageOptions } = this.#recipient;
    const [part] = toInputParts("", [attachment], withBinary);
    if (part?.kind === "text") return textPart(part.text);
    const { url } = attachment;
    const mediaType = attachment.mediaType.replace(/\s*;.*/s, "").toLowerCase();
    const about = part?.kind === "file" ? { filename: part.name } : { providerOptions: imageOptions };
    if (isInline(url)) return { type: "file", mediaType, data: { type: "data", data: base64Of(url) }, ...about };
    // To fetch it here would let any user aim the worker at any address.
    if (!URL.canParse(url) || !isUrlSupported({ mediaType, url, supportedUrls }))
      return textPart(unreadable(attachment));
    return { type: "file", mediaType, data: { type: "url", url: new URL(url) }, ...about };
  }
}

/**
 * A provider refuses a call of its own that has no result, unless it is still to go on with it, and a result with no call.
 * A cancel after a pause leaves the first, and pruning the second.
 */
function withoutHalfCalls(prompt: LanguageModelV4Prompt): LanguageModelV4Prompt {
  const parts = prompt.flatMap((message) => (message.role === "assistant" ? message.content : []));
  const idsOf = (type: "tool-call" | "tool-result"): Set<string> =>
    new Set(parts.flatMap((part) => (part.type === type ? part.toolCallId : [])));
  const [called, answered] = [idsOf("tool-call"), idsOf("tool-result")];
  const lastUser = prompt.findLastIndex(({ role }) => role === "user");
  return prompt.flatMap((message, at) => {
    if (message.role !== "assistant") return message;
    const content = message.content.filter((part) => {
      if (part.type === "tool-result") return called.has(part.toolCallId);
      return part.type !== "tool-call" || !part.providerExecuted || at > lastUser || answered.has(part.toolCallId);
    });
    return content.length > 0 ? { ...message, content } : [];
  });
}

/** Fields come back to the origin that made them, so they have the shape that its reader gave them. */
function isStored<Shape>(value: unknown): value is Shape {
  return isRecord(value);
}

function textPart(text: string): LanguageModelV4TextPart {
  return { type: "text", text: text.toWellFormed() };
}

function base64Of(dataURL: string): string {
  const comma = dataURL.indexOf(",");
  const payload = dataURL.slice(comma + 1);
  // `unescape` gives one character a byte, which is what `btoa` takes.
  return /;base64$/i.test(dataURL.slice(0, comma))
    ? payload
    : btoa(unescape(payload.replace(/[^\0-\x7f]+/g, encodeURI)));
}
