// Converts a history to the AI SDK's prompt.

import type {
  LanguageModelV4FilePart,
  LanguageModelV4Message,
  LanguageModelV4Prompt,
  LanguageModelV4TextPart,
  LanguageModelV4ToolResultPart,
  SharedV4ProviderOptions,
} from "@ai-sdk/provider";
import { isUrlSupported } from "@ai-sdk/provider-utils";
import { isRecord, parseJson } from "../common/json.ts";
import { type AssistantMessage, type Attachment, isInline, type ModelMessage } from "../kernel/events/values.ts";
import { bareType, fromDataURL, toInputPart, unreadable } from "../models/attachments.ts";
import { fieldsOf, textOf } from "../models/fields.ts";
import { cacheMarks } from "../models/history.ts";
import { partsOf, type ReplyPart } from "../models/reply.ts";
import { toWireCall, toWireCallId } from "../models/wire.ts";
import type { Dialect } from "./options.ts";

export type AssistantPart = Extract<LanguageModelV4Message, { role: "assistant" }>["content"][number];
type UserPart = LanguageModelV4TextPart | LanguageModelV4FilePart;
type Result = Extract<ModelMessage, { role: "tool" }>;

const BASE64_URL = /^data:[^,]*;base64,/i;

/** The provider that a prompt is written for. */
export interface Recipient extends Dialect {
  /** Provider fields are sent back only with the replies that came from this origin. */
  origin?: string;
  withBinary: boolean;
  /** The URLs that the provider can fetch itself, by media type. */
  supportedUrls: Record<string, RegExp[]>;
}

export function toPrompt(messages: readonly ModelMessage[], recipient: Recipient): LanguageModelV4Prompt {
  const writer = new PromptWriter(recipient);
  const marks = recipient.cacheMark ? cacheMarks(messages) : [];
  for (const [at, message] of messages.entries())
    writer.add(message, marks.includes(at) ? recipient.cacheMark : undefined);
  return withoutUnpairedCalls(writer.prompt);
}

class PromptWriter {
  readonly prompt: LanguageModelV4Prompt = [];
  readonly #recipient: Recipient;
  /** The id and options that each call was sent with, by our id. The call's result is sent with the same ones. */
  readonly #calls = new Map<string, Pick<LanguageModelV4ToolResultPart, "toolCallId" | "providerOptions">>();
  readonly #usedIds = new Set<string>();

  constructor(recipient: Recipient) {
    this.#recipient = recipient;
  }

  add(message: ModelMessage, providerOptions: SharedV4ProviderOptions | undefined): void {
    const { role, content } = message;
    if (role === "tool") this.#addResult(this.#result(message, providerOptions));
    else if (role === "assistant") this.prompt.push({ role, content: this.#reply(message), providerOptions });
    else if (role === "system") this.prompt.push({ role, content: content.toWellFormed(), providerOptions });
    else this.prompt.push({ role, content: this.#userParts(content, message.attachments), providerOptions });
  }

  /** Gemini requires all the results for one reply to be in one message. */
  #addResult(result: LanguageModelV4ToolResultPart): void {
    const last = this.prompt.at(-1);
    if (last?.role === "tool") last.content.push(result);
    else this.prompt.push({ role: "tool", content: [result] });
  }

  #reply(message: AssistantMessage): AssistantPart[] {
    // Claude rejects text that is only whitespace, which many models write before a call.
    const isBlank = !message.content.trim();
    return partsOf(message, this.#recipient.origin)
      .filter((part) => !(isBlank && part.kind === "text" && !part.quoted))
      .flatMap((part) => this.#replyPart(part) ?? []);
  }

  #replyPart(part: ReplyPart): AssistantPart | undefined {
    const quoted = isStoredAs<SharedV4ProviderOptions>(part.quoted) ? part.quoted : undefined;
    switch (part.kind) {
      case "provider":
        return isStoredAs<AssistantPart>(part.data) ? part.data : undefined;
      case "reasoning":
        return quoted && { type: "reasoning", text: part.content.toWellFormed(), providerOptions: quoted };
      case "text":
        return part.content || quoted ? { ...textPart(part.content), providerOptions: quoted } : undefined;
      case "toolCall": {
        const { id, metadata } = fieldsOf(part.data);
        const call = toWireCall(part.call);
        // Prefer the provider's own id, which a signature may cover, unless the provider has reused it in an earlier
        // call.
        const toolCallId = id && !this.#usedIds.has(textOf(id)) ? textOf(id) : call.id;
        const sent = {
          toolCallId,
          providerOptions: isStoredAs<SharedV4ProviderOptions>(metadata) ? metadata : undefined,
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
    const providerOptions = { ...call?.providerOptions };
    for (const [name, fields] of Object.entries(mark ?? {}))
      providerOptions[name] = { ...providerOptions[name], ...fields };
    return {
      type: "tool-result",
      toolCallId: call?.toolCallId ?? toWireCallId(message.toolCallId),
      toolName: message.name,
      output: files.length > 0 ? { type: "content", value: [textPart(value), ...files] } : { type: "text", value },
      providerOptions,
    };
  }

  #userParts(content: string, attachments: readonly Attachment[] = []): UserPart[] {
    const files = attachments.map((attachment) => this.#file(attachment));
    return content.trim() ? [textPart(content), ...files] : files;
  }

  #file(attachment: Attachment): UserPart {
    const { withBinary, supportedUrls, imageOptions } = this.#recipient;
    const part = toInputPart(attachment, withBinary);
    if (part.kind === "text") return textPart(part.text);
    const { url } = attachment;
    const mediaType = bareType(attachment.mediaType).toLowerCase();
    const about = part.kind === "file" ? { filename: part.name } : { providerOptions: imageOptions };
    // Base64 is passed on without being decoded.
    const data = BASE64_URL.test(url)
      ? url.slice(url.indexOf(",") + 1)
      : isInline(url) && fromDataURL(attachment)?.bytes;
    if (data) return { type: "file", mediaType, data: { type: "data", data }, ...about };
    // A URL that the provider cannot fetch is not fetched here, since any user could then make the Worker request any
    // URL.
    if (isInline(url) || !URL.canParse(url) || !isUrlSupported({ mediaType, url, supportedUrls }))
      return textPart(unreadable(attachment));
    return { type: "file", mediaType, data: { type: "url", url: new URL(url) }, ...about };
  }
}

/**
 * Removes provider-run calls that have no result, and results that have no call, because the provider rejects both. A
 * cancel after a pause leaves such a call, and pruning leaves such a result. A call after the last user message is
 * kept, since the provider is about to continue it.
 */
function withoutUnpairedCalls(prompt: LanguageModelV4Prompt): LanguageModelV4Prompt {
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

/**
 * Fields are sent back only to the origin that produced them, so they have the shape in which `AiSdkReader` stored
 * them.
 */
function isStoredAs<Shape>(value: unknown): value is Shape {
  return isRecord(value);
}

function textPart(text: string): LanguageModelV4TextPart {
  return { type: "text", text: text.toWellFormed() };
}
