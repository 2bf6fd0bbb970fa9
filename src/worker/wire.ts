// What passes between a Worker and a conversation's object. A deploy leaves old objects running beside new Workers
// for minutes, so fields may be added here but never change their meaning.

import { describeCause, report, TurnlogError } from "../common/error.ts";
import type { HttpLimits } from "../common/limits.ts";
import { exceedsBytes } from "../common/text.ts";
import type { Input, Verb } from "../conversation/commands.ts";
import type { User } from "../events/values.ts";
import type { RunIntent } from "../protocols/ag-ui/request.ts";
import type { Intent } from "../protocols/frontend.ts";

/** Which conversation an object holds. */
export interface ConversationInfo {
  owner: string;
  conversationId: string;
}

export type StreamLimits = Pick<HttpLimits, "maxFollowers" | "heartbeatMs" | "stalledFollowerMs">;

export interface StreamOptions {
  after?: string;
  private?: boolean;
  limits: StreamLimits;
}

/** The verbs that give a `Receipt` for a turn. */
export type TurnVerb = "send" | "step" | "regenerate" | "answer";

export interface Command<V extends Verb = Verb> {
  verb: V;
  input: Input<V>;
  user: User | undefined;
}

export type ObjectRequest = (
  | ({ op: "command" } & Command)
  | ({ op: "turn"; reply: "stream" | "result" | "receipt" } & Command<TurnVerb> & StreamOptions)
  /** With `watcher`, the stream ends when the conversation is idle, and that socket says when to ask again. */
  | ({ op: "follow"; turn?: string; watcher?: string } & StreamOptions)
  | { op: "ai-sdk"; intent: Intent; user: User; limits: StreamLimits }
  | { op: "ai-sdk-resume"; after?: string; limits: StreamLimits }
  | { op: "ai-sdk-history"; query: Input<"state"> }
  | { op: "ai-sdk-stop"; messageId: string; user: User }
  | { op: "ag-ui"; intent: RunIntent; user: User; limits: StreamLimits }
) & {
  /** The app lists conversations, so the object must have the index too. */
  indexed?: boolean;
};

export type RequestOf<Op extends ObjectRequest["op"]> = Extract<ObjectRequest, { op: Op }>;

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

export const SSE_HEADERS = {
  "Content-Type": "text/event-stream",
  "Cache-Control": "no-cache, no-transform, no-store",
  "Content-Encoding": "identity",
  "X-Accel-Buffering": "no",
} as const;

export function jsonResponse(body: unknown, status = 200, headers?: Record<string, string>): Response {
  return Response.json(body, { status, headers: { "Cache-Control": "no-store", ...headers } });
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
