// The most input tokens that a request can be billed for. A reservation has to be an upper bound, and an estimate is
// not.

import { byteLength } from "../../common/text.ts";
import { type Attachment, attachmentsOf, isInline, isRemote, type ModelMessage } from "../../kernel/events/values.ts";
import type { Entry } from "../../kernel/log/entry.ts";
import { promptOf, type State } from "../../kernel/log/state.ts";
import { isImage, isText } from "../../models/attachments.ts";
import type { ModelRequest } from "../../models/model.ts";

/** The tokens that a chat template adds to a message, a call or a tool. */
const WRAPPING_TOKENS = 16;
/** The tokens that providers add to a request by themselves, such as their instructions for using tools. */
const PREAMBLE_TOKENS = 1_000;
/** Providers scale an image down to fewer tokens than this, also at their highest detail. */
const IMAGE_TOKENS = 10_000;

/**
 * The provider's latest count, plus one token for each byte that the count does not cover. The result is `Infinity` if
 * the request has a file of unknown length that the provider has not counted, such as a new PDF.
 */
export function maxInputTokens({ messages, tools, output }: ModelRequest, state: State | undefined): number {
  const report = state?.lastReport;
  const covered = new Map<string, number>();
  const cover = (key: string): void => void covered.set(key, (covered.get(key) ?? 0) + 1);
  const isCovered = (key: string): boolean => {
    const left = covered.get(key) ?? 0;
    covered.set(key, left - 1);
    return left > 0;
  };
  if (state && report) {
    const { window, loaded } = state;
    // A hook may have copied the messages, so they are matched by content and not by identity.
    for (const entry of [...window.entries, ...(window.summary ? [window.summary] : [])])
      if (isCounted(entry, state)) for (const key of keysOf(entry.message)) cover(key);
    if (report.hasSetup)
      for (const key of [promptOf(loaded) ?? "", ...loaded.tools.map(({ name }) => name)]) cover(key);
  }

  let tokens = (report?.tokens ?? 0) + (report?.hasSetup ? 0 : PREAMBLE_TOKENS + bytesOf(output));
  for (const tool of tools) if (!isCovered(tool.name)) tokens += WRAPPING_TOKENS + bytesOf(tool);
  for (const message of messages) {
    for (const file of attachmentsOf(message)) if (!isCovered(file.url)) tokens += fileTokens(file);
    if (isCovered(textKeyOf(message))) continue;
    tokens += WRAPPING_TOKENS + byteLength(message.content);
    if (message.role === "assistant") tokens += bytesOf({ ...message, content: undefined });
  }
  return tokens;
}

/** Whether the provider's latest report of usage includes the whole of `entry`. */
export function isCounted({ seq, id }: Entry, { lastReport: report }: State): boolean {
  return report !== undefined && seq <= report.seq && !report.without?.includes(id);
}

/** Whether a file's size puts no bound on its tokens, as with a PDF or audio. */
export function isOfUnknownLength(file: Attachment): boolean {
  return fileTokens(file) === Infinity;
}

function keysOf(message: ModelMessage): string[] {
  return [textKeyOf(message), ...attachmentsOf(message).map(({ url }) => url)];
}

function textKeyOf(message: ModelMessage): string {
  return (message.role === "assistant" && message.toolCalls[0]?.id) || message.content;
}

function bytesOf(value: unknown): number {
  return byteLength(JSON.stringify(value) ?? "");
}

function fileTokens(file: Attachment): number {
  if (isText(file) && !isRemote(file.url))
    return WRAPPING_TOKENS + byteLength(file.name ?? "") + (isInline(file.url) ? file.url.length : (file.size ?? 0));
  return isImage(file) ? IMAGE_TOKENS : Infinity;
}
