// Reads a request's JSON body, within the size limits.

import type { HonoRequest } from "hono";
import { describeLimit } from "../common/amounts.ts";
import { TurnlogError } from "../common/error.ts";
import { type HttpLimits, SMALL_BODY_BYTES } from "../common/limits.ts";
import { exceedsBytes } from "../common/text.ts";
import { bodySemaphore, Incoming, statedBytes } from "../hosts/cloudflare/incoming.ts";
import { bodyTooLarge } from "../protocols/posted.ts";
import type { RouteRequest } from "../protocols/route.ts";
import { endOfString, HistoryTail } from "./history.ts";

const EXAMPLE = '{"content": "Hello"}';

const bodies = bodySemaphore();

/**
 * Parses the body, if there is one, into `request.json`. A large body reserves memory until `request.release` is
 * called.
 */
export async function readJson(request: RouteRequest, keptMessages: number | undefined): Promise<void> {
  const { http, limits } = request;
  const isSmall = (statedBytes(http.raw) ?? Infinity) <= Math.min(SMALL_BODY_BYTES, limits.maxBodyBytes);
  const text = isSmall ? await readSmall(http) : await readInPieces(request, keptMessages);
  if (text === undefined) return;
  checkNodes(text, limits);
  try {
    request.json = JSON.parse(text);
  } catch (error) {
    throw new TurnlogError(
      "invalid_request",
      `The body is not valid JSON (${error instanceof Error ? error.message : error}).`,
    );
  }
}

async function readSmall(http: HonoRequest): Promise<string | undefined> {
  const bytes = await http.arrayBuffer();
  return bytes.byteLength === 0 ? undefined : decoderOf(http)(new Uint8Array(bytes), false);
}

async function readInPieces(request: RouteRequest, keptMessages: number | undefined): Promise<string | undefined> {
  const { http, limits, user } = request;
  const { maxBodyBytes, maxHistoryBytes } = limits;
  const stated = statedBytes(http.raw);
  // If `auth` has already read the body, it comes from Hono's cache.
  const stream = http.raw.bodyUsed ? new Blob([await http.arrayBuffer()]).stream() : http.raw.body;
  if (!stream) return undefined;
  const body = new Incoming(stream, stated);
  const assertFits = (bytes = 0): void => {
    if (bytes <= maxBodyBytes) return;
    if (keptMessages === undefined) throw bodyTooLarge(limits);
    if (bytes > maxHistoryBytes)
      throw new TurnlogError(
        "too_large",
        `The history is larger than ${describeLimit("maxHistoryBytes", maxHistoryBytes)}. Send only its last messages.`,
      );
  };
  const pieces: string[] = [];
  let decode: ReturnType<typeof decoderOf> | undefined;
  let tail: HistoryTail | undefined;
  let hasPermit = false;
  try {
    assertFits(stated);
    for (let bytes = await body.next(); bytes; bytes = await body.next()) {
      assertFits(body.bytes);
      decode ??= decoderOf(http);
      pieces.push(decode(bytes, true));
      // Memory is reserved only now, so a client that stalls earlier does not hold any.
      if (!hasPermit && body.bytes > SMALL_BODY_BYTES) {
        const permit = await bodies.acquire(user.id, Math.min(stated ?? Infinity, maxBodyBytes), http.raw.signal);
        request.hold(body.hold(permit));
        hasPermit = true;
      }
      if (keptMessages === undefined || (stated ?? body.bytes) <= maxBodyBytes) continue;
      tail ??= new HistoryTail(keptMessages, limits);
      for (const piece of pieces.splice(0)) tail.write(piece);
    }
  } catch (error) {
    await body.discard();
    throw error;
  }
  if (!decode) return undefined;
  const text = (tail?.end() ?? pieces.join("")) + decode(new Uint8Array(), false);
  if (tail && exceedsBytes(text, maxBodyBytes)) throw bodyTooLarge(limits);
  // Cache the text, because the app's `limit` function may read the body too.
  Object.assign(http.bodyCache, { text: Promise.resolve(text) });
  return text;
}

/**
 * Enforces `maxJsonNodes` on JSON text. Counting after parsing would be too late, since `{}` takes twenty times its
 * length in memory.
 */
export function checkNodes(text: string, { maxJsonNodes, maxJsonDepth }: HttpLimits): void {
  // Every value after the first takes at least two characters, so shorter text cannot exceed the limit.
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
      ? new TurnlogError(
          "invalid_request",
          `The JSON nests deeper than ${describeLimit("maxJsonDepth", maxJsonDepth, "levels")}.`,
        )
      : new TurnlogError(
          "too_large",
          `The request has more than ${describeLimit("maxJsonNodes", maxJsonNodes, "values")}.`,
        );
  }
}

/** Returns a decoder for the body's charset. Throws if the Content-Type is not JSON. */
function decoderOf(http: HonoRequest): (bytes: Uint8Array, stream: boolean) => string {
  const contentType = http.header("Content-Type") ?? "";
  if (!/^\s*application\/([\w.-]+\+)?json\s*($|[;,])/i.test(contentType)) {
    throw new TurnlogError(
      "unsupported_media_type",
      `Content-Type: send "application/json", with a body such as ${EXAMPLE}.`,
    );
  }
  const charset = /charset="?([\w-]+)/i.exec(contentType)?.[1] ?? "utf-8";
  let decoder: TextDecoder | undefined;
  return (bytes, stream) => {
    try {
      decoder ??= new TextDecoder(charset, { fatal: true, ignoreBOM: false });
      return decoder.decode(bytes, { stream });
    } catch {
      throw new TurnlogError(
        "invalid_request",
        `The body is not valid ${charset}: save it as UTF-8, or name its charset in Content-Type.`,
      );
    }
  };
}
