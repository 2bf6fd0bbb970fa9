// Uploading and downloading.

import { getMimeType, mimes } from "hono/utils/mime";
import { TurnlogError } from "../../common/error.ts";
import { FileInput } from "../../kernel/events/inputs.ts";
import { parsePart } from "../../kernel/events/parse.ts";
import type { Attachment, User } from "../../kernel/events/values.ts";
import { isText } from "../../models/attachments.ts";
import { blocksOf } from "../../models/files.ts";
import { type ConversationPort, jsonResponse } from "../port.ts";
import { type Action, parameter, type Route, type RouteRequest } from "../route.ts";

export interface FileOp {
  op: "file";
  url: string;
  user: User | undefined;
  /** What a client's request says. Without it, server code asks, and gets the file under its own type. */
  client?: { isHead: boolean; knownTags?: string };
}

/** The types that curl, browsers and buckets send when they do not know a file's type. */
const UNSAID_TYPE = /^(?:application\/x-www-form-urlencoded|\w+\/octet-stream|[\w*]+\/\*|$)/i;
/** Hono's table is of what web sites serve. Phones, recorders and office programs save these too. */
const TYPES_BY_EXTENSION = {
  ...mimes,
  heic: "image/heic",
  heif: "image/heif",
  jfif: "image/jpeg",
  flac: "audio/flac",
  m4a: "audio/mp4",
  ogg: "audio/ogg",
  wav: "audio/wav",
  mov: "video/quicktime",
  docx: "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
  pptx: "application/vnd.openxmlformats-officedocument.presentationml.presentation",
  xlsx: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
};
/** These types cannot hold a script, so a browser may show them. Any other type is served as a download. */
const SHOWN_TYPE = /^(?:image\/(?:png|jpeg|gif|webp|avif|bmp)|(?:audio|video)\/[\w.-]+|text\/plain)$/;
/** Types that a page could load as a script or a style with this origin's rights. */
const ACTIVE_TYPE = /script|^text\/(?:html|css)$|xhtml|wasm/;

export const FILE_ROUTES: Route<FileOp, "Attachment">[] = [
  {
    method: "POST",
    path: "/chat/:id/files",
    operationId: "upload",
    summary: "Store a file, for a message to attach",
    parameters: [parameter("name", "The file's name. It gives the type where Content-Type does not.")],
    file: "taken",
    json: "Attachment",
    read: upload,
  },
  {
    method: "GET",
    path: "/chat/:id/files/:fileId",
    operationId: "download",
    summary: "Read a file",
    file: "given",
    read: download,
  },
];

function upload(request: RouteRequest<FileOp>): Action {
  const { http, user } = request;
  const name = http.query("name") || undefined;
  const sent = http.header("Content-Type")?.trim() ?? "";
  if (/^multipart\//i.test(sent))
    throw new TurnlogError(
      "unsupported_media_type",
      "Content-Type: send the file itself as the body, and not a form: curl --data-binary @photo.png",
    );
  const mediaType = UNSAID_TYPE.test(sent)
    ? (getMimeType(name ?? "", TYPES_BY_EXTENSION)?.replace(/;.*/, "") ?? "")
    : sent;
  const file = parsePart(FileInput, { mediaType, name });
  const remote = request.remote();
  const run = async (): Promise<Response> => {
    const { body, bodyUsed, headers } = http.raw;
    // A body that `auth` has read comes from Hono's cache.
    const data = bodyUsed || !body ? await http.arrayBuffer() : body;
    const size = headers.has("Content-Length") ? Number(headers.get("Content-Length")) : undefined;
    const stored = await remote.upload({ ...file, data, size }, user);
    return jsonResponse({ ...stored, url: request.base + stored.url });
  };
  return { needs: request.needs("write"), isLimited: true, run };
}

function download(request: RouteRequest<FileOp>): Action {
  const { http, user } = request;
  const url = `/chat/${encodeURIComponent(request.param("id"))}/files/${request.param("fileId")}`;
  const client = { isHead: http.method === "HEAD", knownTags: http.header("If-None-Match") };
  return { needs: request.needs("read"), run: () => request.remote().fetch({ op: "file", url, user, client }) };
}

export async function serveFile(conversation: ConversationPort, { url, user, client }: FileOp): Promise<Response> {
  const { body, ...file } = await conversation.openFile(url, user);
  // Another owner's conversation, or this one after an erasure, can have a file at the same address.
  const tag = `"${conversation.state.mark}"`;
  const headers: Record<string, string> = client
    ? { ...safeHeaders(file), ETag: tag }
    : { "Content-Type": file.mediaType };
  const isKnown = client?.knownTags?.includes(tag);
  if (isKnown || client?.isHead) {
    await body.cancel();
    return new Response(null, {
      status: isKnown ? 304 : 200,
      headers: { ...headers, "Content-Length": `${file.size}` },
    });
  }
  const blocks = blocksOf(file, async () => body);
  return conversation.respond(blocks, headers, file.size);
}

function safeHeaders(file: Attachment): Record<string, string> {
  // A browser takes the last type of a list, so no parameter is passed on as it came.
  const [own = ""] = file.mediaType.split(";");
  const type = ACTIVE_TYPE.test(own) ? "text/plain" : own;
  const charset = /;\s*charset\s*=\s*"?([\w-]+)/.exec(file.mediaType)?.[1] ?? "utf-8";
  const name = encodeURIComponent(file.name?.toWellFormed() ?? "").replace(
    /['()*]/g,
    (char) => `%${char.charCodeAt(0).toString(16)}`,
  );
  return {
    "Content-Type": isText(file) ? `${type}; charset=${charset}` : type,
    "Content-Disposition": `${SHOWN_TYPE.test(own) ? "inline" : "attachment"}${name && `; filename*=UTF-8''${name}`}`,
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
    // A browser keeps the bytes, and `auth` is asked each time that it shows them.
    "Cache-Control": "private, no-cache, no-transform",
    "Content-Encoding": "identity",
  };
}
