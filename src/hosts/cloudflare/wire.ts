// What passes between a Worker and a conversation's object, whatever the op: the object's name, refusals, and the
// signals of a wait. Old objects run beside new Workers, so nothing here may change its meaning.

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
  /** That of the log in which a wait began. Under another, the conversation has been erased. */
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

/** `ctx.id.name` is lost past this. */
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
/** Sent to a waiting Worker in place of a cursor: write to the client, to learn whether it is still there. */
export const PROBE = "probe";
/** Sent to a wait, with its cursor after it, as the object lets go. From there the wait can outlast its socket. */
export const PARKED = "parked ";
/** Marks a receipt that the object gives in place of holding the request. Its value is the log's mark. */
export const PARKED_HEADER = "Turnlog-Parked";

/** Marks the stream of a turn that may go to sleep. Once the Worker has opened its socket, the stream ends if it does. */
export const HANDOVER_HEADER = "Turnlog-Handover";

export interface Handover {
  /** The name to open the socket by. */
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
