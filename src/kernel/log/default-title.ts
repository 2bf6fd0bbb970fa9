// The title of a conversation that has been given none. The fold, the owner's list and the browser client share this file.

import { cutToChars } from "../../common/text.ts";
import type { EventDesc } from "../events/schema.ts";

const TITLE_CHARS = 80;

export function isMessageWithText(desc: EventDesc): desc is EventDesc & { content: string } {
  const isMessage = desc.type === "UserMessage" || (desc.type === "MessageQueued" && desc.kind !== "diagnostics");
  return isMessage && desc.content !== "";
}

/** The start of the first message, on one line. */
export function titleOf(firstMessage: string): string {
  return cutToChars(
    firstMessage
      .trimStart()
      .slice(0, TITLE_CHARS * 10)
      .replace(/[\s\p{Cc}]+/gu, " "),
    TITLE_CHARS,
  ).trim();
}
