// Searches a conversation's text files in chunks, so that no file has to fit in memory.

import { ignoring, TurnlogError } from "../../common/error.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { fileIdOf } from "../../kernel/events/values.ts";
import { isImage, isText } from "../../models/attachments.ts";
import { FileError } from "../../models/files.ts";
import { type FileFacts, isRefusal, textConverterOf, textOfDocument } from "../files/converters.ts";
import type { Match, TextMatcher } from "./matching.ts";

const CHUNK_CHARS = 256 * 1024;
/** The most characters that one character of the text takes once encoded: three `%XX`, percent-encoded three more times. */
const MAX_GROWTH = 27;

/** Yields a stored file's text in chunks. It yields nothing if the file is missing or has no text. */
export async function* textOfFile(conversation: Conversation, fileId: string): AsyncGenerator<string> {
  const { log, files } = conversation;
  const url = log.filesPath + fileId;
  const facts = files.describe(url);
  if (facts && !isText({ ...facts, url })) return yield* convertedText(conversation, url, facts);
  const file = await files.open(url).catch(ignoring("not_found"));
  if (!file) return;
  // The media type includes the charset that was detected when the file was stored.
  const decoder = new TextDecoder(/charset="?([^\s";]+)/i.exec(file.mediaType)?.[1]);
  for await (const chunk of file.body) {
    for (let at = 0; at < chunk.length; at += CHUNK_CHARS)
      yield decoder.decode(chunk.subarray(at, at + CHUNK_CHARS), { stream: true });
  }
}

/** A later request may convert a document, so its text is searched now. */
async function* convertedText(conversation: Conversation, url: string, facts: FileFacts): AsyncGenerator<string> {
  if (isImage({ ...facts, url })) return;
  const agent = await conversation.loadAgent();
  const made = conversation.files.conversionOf(url);
  if (made) return yield* textOfFile(conversation, fileIdOf({ url: made }));
  const converter = textConverterOf(agent, facts);
  if (!converter) return;
  const open = async (): Promise<ReadableStream<Uint8Array>> => (await conversation.files.open(url)).body;
  const signal = AbortSignal.any([conversation.log.life.signal, AbortSignal.timeout(agent.limits.toolTimeoutMs)]);
  try {
    yield* textOfDocument(converter, { ...facts, open }, { signal });
  } catch (error) {
    const cause = error instanceof FileError ? error.cause : error;
    if (isRefusal(error) || (cause instanceof TurnlogError && cause.code === "not_found")) return;
    throw new TurnlogError("unavailable", `The file ${url} could not be searched. Try again, or redact its message.`);
  }
}

/** Finds one occurrence in a file. An occurrence from which the exact text can be read back is preferred. */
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
  for await (const textChunk of textOfFile(conversation, fileId)) {
    window += textChunk;
    if (window.length < overlap + CHUNK_CHARS) continue;
    if (search()) return found;
    // The next window must not start inside an escape sequence, or the escapes after it would be misread.
    let start = window.length - overlap;
    while (start > 0 && window[start - 1] === "\\" && window.length - start < 2 * overlap) start--;
    [window, offset] = [window.slice(start), offset + start];
  }
  search();
  return found;
}
