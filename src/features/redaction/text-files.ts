// Searching a conversation's text files, a piece at a time.

import { ignoring } from "../../common/error.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { isText } from "../../models/attachments.ts";
import type { Match, TextMatcher } from "./matching.ts";

const PIECE_CHARS = 256 * 1024;
/** The most characters that one character of the text takes once encoded: three `%XX`, percent-encoded three more times. */
const MAX_GROWTH = 27;

/** A stored file's text. A file that is gone, or is not text, has none. */
export async function* textOfFile({ log, files }: Conversation, fileId: string): AsyncGenerator<string> {
  const file = await files.open(log.filesPath + fileId).catch(ignoring("not_found"));
  if (!file) return;
  if (!isText(file)) return await file.body.cancel();
  // Its type names the charset that it was found to have when it was stored.
  const decoder = new TextDecoder(/charset="?([^\s";]+)/i.exec(file.mediaType)?.[1]);
  for await (const chunk of file.body) {
    for (let at = 0; at < chunk.length; at += PIECE_CHARS)
      yield decoder.decode(chunk.subarray(at, at + PIECE_CHARS), { stream: true });
  }
}

/** An occurrence in a file, if it has one. One that is the whole text is preferred. */
export async function findInFile(
  conversation: Conversation,
  fileId: string,
  matcher: TextMatcher,
): Promise<Match | undefined> {
  const overlap = matcher.text.length * MAX_GROWTH;
  let [window, offset] = ["", 0];
  let found: Match | undefined;
  const search = (): boolean => {
    for (const match of matcher.matches(window)) {
      found = { ...match, start: offset + match.start, end: offset + match.end };
      if (match.escapes !== undefined) return true;
    }
    return false;
  };
  for await (const piece of textOfFile(conversation, fileId)) {
    window += piece;
    if (window.length < overlap + PIECE_CHARS) continue;
    if (search()) return found;
    // The next window must not begin inside an escape, or it would be read wrongly from there on.
    let start = window.length - overlap;
    while (start > 0 && window[start - 1] === "\\" && window.length - start < 2 * overlap) start--;
    [window, offset] = [window.slice(start), offset + start];
  }
  search();
  return found;
}
