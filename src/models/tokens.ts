import { estimateTokenCount } from "tokenx";
import { type Attachment, attachmentsOf, isInline, isRemote, type ModelMessage } from "../kernel/events/values.ts";
import { isImage, isText } from "./attachments.ts";
import { base64Length } from "./bytes.ts";

/** Counts the tokens of a text. */
export type CountTokens = (text: string) => number;

/** A long text is estimated from this many evenly spaced samples, so that an estimate takes bounded time. */
const SAMPLES = 16;
const SAMPLE_CHARS = 512;
/** No tokenizer averages more characters per token than this, so it gives a lower bound for the estimate. */
const MAX_CHARS_PER_TOKEN = 8;
const MESSAGE_TOKENS = 4;
/**
 * Providers scale images down to about this many tokens. It is also the estimate for a file that is given by its URL.
 */
const ATTACHMENT_TOKENS = 1_500;
/** Most bytes of a PDF or a recording never become tokens. The provider's next usage report corrects the estimate. */
const BINARY_CHARS_PER_TOKEN = 200;
/** The results of a provider's own tools are mostly encrypted, so they are estimated from their length alone. */
const PROVIDER_CHARS_PER_TOKEN = 4;
const BASE64_TEXT_CHARS_PER_TOKEN = 5;

export function estimateTokens(text: string): number {
  if (text === "") return 0;
  const sample = sampleOf(text);
  const tokens = (estimateTokenCount(sample) * text.length) / sample.length;
  return Math.ceil(Math.max(tokens, text.length / MAX_CHARS_PER_TOKEN));
}

function sampleOf(text: string): string {
  const strideChars = text.length / SAMPLES;
  if (strideChars <= SAMPLE_CHARS) return text;
  const starts = Array.from({ length: SAMPLES }, (_, index) => index * strideChars);
  return starts.map((start) => text.slice(start, start + SAMPLE_CHARS)).join("");
}

export function messageTokens(message: ModelMessage, count: CountTokens): number {
  let tokens = MESSAGE_TOKENS + count(message.content);
  for (const attachment of attachmentsOf(message)) tokens += attachmentTokens(attachment);
  if (message.role === "assistant") {
    if (message.reasoning) tokens += count(message.reasoning);
    for (const call of message.toolCalls) tokens += MESSAGE_TOKENS + count(call.name + call.arguments);
    for (const { kind, data = null } of message.parts ?? [])
      if (kind === "provider") tokens += Math.ceil(JSON.stringify(data).length / PROVIDER_CHARS_PER_TOKEN);
  }
  return tokens;
}

function attachmentTokens(attachment: Attachment): number {
  const { url, size = 0 } = attachment;
  const chars = isInline(url) ? url.length : base64Length(size);
  if (isText(attachment)) return Math.ceil(chars / BASE64_TEXT_CHARS_PER_TOKEN);
  if (isImage(attachment) || isRemote(url)) return ATTACHMENT_TOKENS;
  return Math.max(ATTACHMENT_TOKENS, Math.ceil(chars / BINARY_CHARS_PER_TOKEN));
}
