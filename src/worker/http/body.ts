import type { HonoRequest } from "hono";
import { TurnlogError } from "../../common/error.ts";

const EXAMPLE = '{"content": "Hello"}';
/** An upload that goes on for longer than this after its refusal is cut off. */
const MAX_DISCARDED_BYTES = 64 * 1024 * 1024;

/** The request's JSON, or nothing if it has no body. */
export async function readJson(request: HonoRequest, maxBytes: number): Promise<unknown> {
  const bytes = await readBytes(request, maxBytes);
  if (!bytes || bytes.byteLength > maxBytes) {
    throw new TurnlogError("too_large", `The body is over maxBodyBytes (${maxBytes}).`);
  }
  if (bytes.byteLength === 0) return undefined;
  const contentType = request.header("Content-Type") ?? "";
  if (!/^\s*application\/([\w.-]+\+)?json\s*($|[;,])/i.test(contentType)) {
    throw new TurnlogError(
      "unsupported_media_type",
      `Content-Type: send "application/json", with a body such as ${EXAMPLE}.`,
    );
  }
  const text = decode(bytes, /charset="?([\w-]+)/i.exec(contentType)?.[1] ?? "utf-8");
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new TurnlogError(
      "invalid_request",
      `The body is not valid JSON (${error instanceof Error ? error.message : error}).`,
    );
  }
}

/** Gives nothing for a body that is too large to keep. */
async function readBytes(request: HonoRequest, maxBytes: number): Promise<ArrayBuffer | undefined> {
  const { body, bodyUsed } = request.raw;
  // Hono keeps a body that `auth` has read, as it must to check a signature.
  if (!body || bodyUsed || Number(request.header("Content-Length")) <= maxBytes) return request.arrayBuffer();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body.values({ preventCancel: true })) {
    size += chunk.byteLength;
    if (size > maxBytes) return undefined;
    chunks.push(chunk);
  }
  return new Blob(chunks).arrayBuffer();
}

/** Await it before a refusal: a client that is answered in mid-upload often sees a reset in place of the answer. */
export async function discardBody({ body }: Request): Promise<void> {
  if (!body || body.locked) return;
  let size = 0;
  try {
    for await (const chunk of body) {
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
