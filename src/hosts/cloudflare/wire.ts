// What a Worker and a conversation's object send each other for every kind of request: the object's name, errors, and
// the signals of a wait. Old objects run beside new Workers for a while after a deploy, so nothing here may change its
// meaning.

import { describeCause, report, TurnlogError } from "../../common/error.ts";
import { exceedsBytes } from "../../common/text.ts";
import type { FileCopy } from "../../features/link.ts";
import type { NewFile, User } from "../../kernel/events/values.ts";
import { jsonResponse } from "../../protocols/port.ts";
import type { Command, Op } from "../../protocols/route.ts";

/** Which conversation an object holds. */
export interface ConversationInfo {
  owner: string;
  conversationId: string;
  /** In a sub-agent's conversation, the `agent` that its `agentTool` names. */
  agent?: string;
}

export interface ObjectRequest extends Op, Partial<Command> {
  /** The app lists conversations, so the object must have the index too. */
  indexed?: boolean;
  /** The `mark` of the log in which a wait began. If the log now has another, the conversation has been erased. */
  mark?: string;
  /** The path that the app is mounted at. */
  base?: string;
  /** From another conversation: this call's place in the chain of calls that led to it. */
  depth?: number;
}

/** An upload is a PUT of the file, with the rest in `UPLOAD_HEADER`. */
export interface UploadRequest extends Omit<NewFile, "data">, Pick<ObjectRequest, "indexed"> {
  user: Pick<User, "id"> | undefined;
  copy?: FileCopy;
}

export const UPLOAD_HEADER = "Turnlog-File";

/** Cloudflare does not give an object its name (`ctx.id.name`) if the name is longer than this. */
const MAX_NAME_BYTES = 1_024;

/** JSON keeps the two parts apart, so no owner can name another's conversation. */
export function objectName({ owner, conversationId }: ConversationInfo): string {
  const name = JSON.stringify([owner, conversationId]);
  if (exceedsBytes(name, MAX_NAME_BYTES)) {
    throw new TurnlogError("invalid_request", `id: the owner and the id together are over ${MAX_NAME_BYTES} bytes.`);
  }
  return name;
}

export function parseObjectName(name: string | undefined): ConversationInfo {
  if (!name?.startsWith('["'))
    throw new TurnlogError("misconfigured", "Reach a ConversationObject through createApp or conversation().");
  const [owner, conversationId] = JSON.parse(name);
  return { owner, conversationId };
}

export const HEARTBEAT = ":\n\n";
/**
 * Sent to a waiting Worker in place of a cursor. The Worker then writes to its client, to learn whether that is still
 * connected.
 */
export const PROBE = "probe";
/**
 * Sent to a waiting Worker, followed by a cursor, when the object stops holding the request. With that cursor the
 * Worker can go on waiting even if its socket closes.
 */
export const PARKED = "parked ";
/** Set on a response that tells the Worker to wait for the turn itself. Its value is the log's `mark`. */
export const PARKED_HEADER = "Turnlog-Parked";

/**
 * Set on the stream of a turn that may go to sleep. Once the Worker has opened its socket, the object ends the stream
 * when the turn sleeps.
 */
export const HANDOVER_HEADER = "Turnlog-Handover";

export interface Handover {
  /** The name under which the Worker opens its socket. */
  watcher: string;
  turn: string;
  mark: string;
}

const RETRY_AFTER_SECONDS = { 429: "10", 503: "2" };

/** The text of an unexpected exception goes to the log, never to the caller. */
export function errorResponse(error: unknown): Response {
  if (!(error instanceof TurnlogError)) {
    report("request_failed", { cause: describeCause(error) });
    return errorResponse(new TurnlogError("internal", "The request failed. The server's log has the cause."));
  }
  const { code, message, status } = error;
  const headers: Record<string, string> = {};
  if (status === 429 || status === 503) headers["Retry-After"] = RETRY_AFTER_SECONDS[status];
  if (status === 401) headers["WWW-Authenticate"] = "Bearer";
  return jsonResponse({ error: { code, message } }, status, headers);
}
