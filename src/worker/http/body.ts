// Reading a request's body, within its bounds.

import type { HonoRequest, MiddlewareHandler } from "hono";
import { bodyLimit } from "hono/body-limit";
import { TurnlogError } from "../../common/error.ts";
import type { HttpLimits } from "../../common/limits.ts";

const EXAMPLE = '{"content": "Hello"}';
/** An upload that goes on for longer than this after its refusal is cut off. */
const MAX_DISCARDED_BYTES = 64 * 1024 * 1024;

/** Refuses a body of over `maxBytes`. */
export function limitBody(maxBytes: number): MiddlewareHandler {
  const limit = bodyLimit({
    maxSize: maxBytes,
    onError() {
      throw new TurnlogError("too_large", `The body is over maxBodyBytes (${maxBytes}).`);
    },
  });
  return async (c, next) => {
    const { raw } = c.req;
    if (!raw.body || (raw.headers.has("Content-Length") && !raw.headers.has("Transfer-Encoding")))
      return limit(c, next);
    // Hono counts a body of unknown length by reading it, and keeps its lock. So it gets a stream of its own, and the
    // rest of a refused upload can still be discarded. A body that `auth` has read comes from Hono's cache.
    const chunks = (raw.bodyUsed ? new Blob([await c.req.arrayBuffer()]).stream() : raw.body).values();
    const pull = async (controller: ReadableStreamDefaultController): Promise<void> => {
      const { done, value } = await chunks.next();
      if (done) controller.close();
      else controller.enqueue(value);
    };
    c.req.raw = new Request(raw, { body: new ReadableStream({ pull }, { highWaterMark: 0 }) });
    try {
      return await limit(c, next);
    } catch (error) {
      await discard(chunks);
      throw error;
    }
  };
}

/** The request's JSON, or nothing if it has no body. */
export async function readJson(request: HonoRequest, limits: HttpLimits): Promise<unknown> {
  const bytes = await request.arrayBuffer();
  if (bytes.byteLength === 0) return undefined;
  const contentType = request.header("Content-Type") ?? "";
  if (!/^\s*application\/([\w.-]+\+)?json\s*($|[;,])/i.test(contentType)) {
    throw new TurnlogError(
      "unsupported_media_type",
      `Content-Type: send "application/json", with a body such as ${EXAMPLE}.`,
    );
  }
  const text = decode(bytes, /charset="?([\w-]+)/i.exec(contentType)?.[1] ?? "utf-8");
  checkNodes(text, limits);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new TurnlogError(
      "invalid_request",
      `The body is not valid JSON (${error instanceof Error ? error.message : error}).`,
    );
  }
}

/** Counts the values in JSON text. Parsing would be too late: `{}` takes twenty times its length in memory. */
export function checkNodes(text: string, { maxJsonNodes, maxJsonDepth }: HttpLimits): void {
  // Each value but the first takes two characters at least.
  if (text.length < 2 * maxJsonNodes) return;
  let nodes = 1;
  let depth = 0;
  let justOpened = false;
  for (let at = 0; at < text.length; at++) {
    const char = text.charAt(at);
    if (char <= " ") continue;
    const closes = char === "]" || char === "}";
    if (char === "," || (justOpened && !closes)) nodes++;
    justOpened = char === "[" || char === "{";
    if (justOpened) depth++;
    else if (closes) depth--;
    else if (char === '"') at = endOfString(text, at);
    if (nodes <= maxJsonNodes) continue;
    throw depth > maxJsonDepth
      ? new TurnlogError("invalid_request", `The JSON nests deeper than maxJsonDepth (${maxJsonDepth}).`)
      : new TurnlogError("too_large", `The body has more values than maxJsonNodes (${maxJsonNodes}).`);
  }
}

/** Where the string that opens at `start` closes: at the first quote after an even number of backslashes. */
function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); quote !== -1; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote;
  }
  return text.length;
}

/** Await it before a refusal: a client that is answered in mid-upload often sees a reset in place of the answer. */
export async function discard(chunks: AsyncIterable<Uint8Array>): Promise<void> {
  let size = 0;
  try {
    for await (const chunk of chunks) {
      size += chunk.byteLength;
      if (size > MAX_DISCARDED_BYTES) return;
    }
  } catch {
    // The client has gone, so nobody is left to tell.
  }
}

function decode(bytes: ArrayBuffer, charset: string): string {
  try {
    return new TextDecoder(charset, { fatal: true, ignoreBOM: false }).decode(bytes);
  } catch {
    throw new TurnlogError(
      "invalid_request",
      `The body is not valid ${charset}: save it as UTF-8, or name its charset in Content-Type.`,
    );
  }
}
