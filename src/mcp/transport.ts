// What stands between the official client and a server: bounds on the server's answers, and repairs to its messages.

import {
  isJSONRPCErrorResponse,
  isJSONRPCNotification,
  isJSONRPCRequest,
  isJSONRPCResultResponse,
  type JSONRPCMessage,
  PROTOCOL_VERSION_META_KEY,
  ProtocolError,
  type RequestId,
  type StreamableHTTPClientTransport,
  type Transport,
  type TransportSendOptions,
} from "@modelcontextprotocol/client";
import type { Fetch } from "./oauth/fetch.ts";
import type { Server } from "./options.ts";
import { repairResult } from "./repair.ts";
import { limitResponse, type ResponseTooLarge } from "./response-limit.ts";

/** The error for a request whose stream ended without a response. */
const STREAM_ENDED = { code: -32_000, message: "The response's stream ended before its answer." };

/** A server could otherwise keep a client busy with redirects, pings or streams that it ends at once. */
const MAX_REQUESTS = 200;

/** Whether the server itself answered with this error, so that the call's outcome is known. */
export function isRefusal(error: unknown): error is ProtocolError {
  return error instanceof ProtocolError && error.message !== STREAM_ENDED.message;
}

type Result = Record<string, unknown>;

/** Passes messages between one client and the official HTTP transport. */
export class Relay implements Transport {
  readonly hasPerRequestStream = true;
  onclose: Transport["onclose"];
  onerror: Transport["onerror"];
  onmessage: Transport["onmessage"];
  /** Changes each page of tools before the client checks it. */
  repairPage: ((page: Result) => Result) | undefined;
  /** Notifications that have been sent. Closing waits for them, so that it does not abort a cancellation in flight. */
  readonly notifications: Promise<void>[] = [];
  readonly #http: StreamableHTTPClientTransport;
  readonly #isJoining: boolean;
  /**
   * Every client counts its requests from 0, but an id must not repeat within a session or between the rounds of a
   * call. So each client's ids are moved to a random range.
   */
  readonly #firstId = Math.floor(Math.random() * 2 ** 30);
  readonly #open = new Map<RequestId, { id: RequestId; method: string; isModern: boolean }>();

  /** With `isJoining`, another client has made the handshake of a revision before 2026-07-28. */
  constructor(http: StreamableHTTPClientTransport, isJoining: boolean) {
    this.#http = http;
    this.#isJoining = isJoining;
    http.onclose = () => this.onclose?.();
    http.onerror = (error) => this.onerror?.(error);
    http.onmessage = (message) => this.#receive(message);
  }

  /** The client makes no handshake if this is set. It is empty for a server that has no sessions. */
  get sessionId(): string | undefined {
    return this.#isJoining ? (this.#http.sessionId ?? "") : undefined;
  }

  start(): Promise<void> {
    return this.#http.start();
  }

  close(): Promise<void> {
    return this.#http.close();
  }

  setProtocolVersion(version: string): void {
    this.#http.setProtocolVersion(version);
  }

  send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    if (isJSONRPCRequest(message)) {
      const id = this.#sentId(message.id);
      const isModern = PROTOCOL_VERSION_META_KEY in (message.params?._meta ?? {});
      this.#open.set(id, { id: message.id, method: message.method, isModern });
      // When a request's stream ends, fail the request instead of letting the client wait for its timeout.
      const onRequestStreamEnd = (): void => this.#receive({ jsonrpc: "2.0", id, error: STREAM_ENDED });
      return this.#http.send({ ...message, id }, { ...options, onRequestStreamEnd });
    }
    if (!isJSONRPCNotification(message)) return this.#http.send(message, options);
    const { requestId } = message.params ?? {};
    const params =
      typeof requestId === "number" ? { ...message.params, requestId: this.#sentId(requestId) } : message.params;
    const sent = this.#http.send({ ...message, params }, options);
    this.notifications.push(sent);
    return sent;
  }

  #sentId(id: RequestId): RequestId {
    return typeof id === "number" ? this.#firstId + id : id;
  }

  #receive(message: JSONRPCMessage): void {
    if (!isJSONRPCResultResponse(message) && !isJSONRPCErrorResponse(message)) {
      this.onmessage?.(message);
      return;
    }
    const { id = "" } = message;
    const request = this.#open.get(id);
    if (!request) return;
    this.#open.delete(id);
    if ("result" in message) {
      if (request.method === "tools/list") message.result = this.repairPage?.(message.result) ?? message.result;
      if (request.method === "tools/call") message.result = repairResult(message.result);
      // The specification makes "complete" the default, but the official client refuses a result that has no type.
      if (request.isModern) message.result.resultType ??= "complete";
    }
    this.onmessage?.({ ...message, id: request.id });
  }
}

/**
 * A `fetch` for one client, which bounds the size of each response and the number of requests. Unless the client
 * `listens`, its standing GET stream is refused with 405, as a server is allowed to do.
 */
export function channelFetch(
  { fetch: send, maxResponseBytes }: Server,
  listens: boolean,
  onTooLarge: (error: ResponseTooLarge) => void,
): Fetch {
  let requests = 0;
  let mayListen = listens;
  return async (url, init) => {
    if (init?.method === "GET" && !new Headers(init.headers).has("last-event-id")) {
      if (!mayListen) return new Response(null, { status: 405 });
      mayListen = false;
    }
    if (++requests > MAX_REQUESTS) throw new Error(`The server has caused over ${MAX_REQUESTS} requests.`);
    return limitResponse(await (send ?? fetch)(url, init), maxResponseBytes, onTooLarge);
  };
}
