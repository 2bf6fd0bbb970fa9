import type { HonoRequest } from "hono";
import { TurnlogError } from "../../common/error.ts";

const EXAMPLE = '{"content": "Hello"}';

/** The request's JSON, or nothing if it has no body. */
export async function readJson(request: HonoRequest): Promise<unknown> {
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
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new TurnlogError(
      "invalid_request",
      `The body is not valid JSON (${error instanceof Error ? error.message : error}).`,
    );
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
