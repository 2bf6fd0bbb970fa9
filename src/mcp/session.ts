// Wraps the official MCP client so that it closes promptly, and limits the size of the responses that it reads.

import {
  Client,
  isJSONRPCNotification,
  isJSONRPCRequest,
  type JSONRPCMessage,
  ProtocolError,
  StreamableHTTPClientTransport,
  type TransportSendOptions,
} from "@modelcontextprotocol/client";
import { within } from "../common/async.ts";
import type { Server } from "./options.ts";

const CLIENT = { name: "turnlog", version: "1" };
const TERMINATE_TIMEOUT_MS = 2_000;

/** An isolate has 128 MB of memory for all its Durable Objects. */
const MAX_RESPONSE_BYTES = 16 * 1024 * 1024;

/** The error for a request whose stream ended without a response. */
const STREAM_ENDED = { code: -32_000, message: "The response's stream ended before its answer." };

/** Whether the server itself answered with this error, so that the call's outcome is known. */
export function isRefusal(error: unknown): boolean {
  return error instanceof ProtocolError && error.message !== STREAM_ENDED.message;
}

class Transport extends StreamableHTTPClientTransport {
  /** Notifications that have been sent. `close` waits for them, so that it does not abort a cancellation in flight. */
  readonly notifications: Promise<void>[] = [];

  override send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    // When a request's stream ends, fail the request instead of letting the client wait for its timeout. The client
    // ignores this error if the request has already had its response.
    const onRequestStreamEnd = (): void => {
      if (isJSONRPCRequest(message)) this.onmessage?.({ jsonrpc: "2.0", id: message.id, error: STREAM_ENDED });
    };
    const sent = super.send(message, { ...options, onRequestStreamEnd });
    if (isJSONRPCNotification(message)) this.notifications.push(sent);
    return sent;
  }
}

export class Session {
  readonly #client = new Client(CLIENT);
  readonly #transport: Transport;

  constructor(server: Server, headers: Record<string, string>) {
    this.#transport = new Transport(server.url, {
      requestInit: { headers },
      fetch: (url, init) => boundedFetch(server, url, init),
    });
  }

  async open(signal: AbortSignal, timeoutMs: number): Promise<Client> {
    await this.#client.connect(this.#transport, { signal, timeout: timeoutMs });
    return this.#client;
  }

  /** Asks the server to end the session, waits briefly for that, and then cancels every request and timer. */
  async close(): Promise<void> {
    const terminated = Promise.allSettled(this.#transport.notifications).then(() => this.#transport.terminateSession());
    await within<unknown>(Promise.allSettled([terminated]), TERMINATE_TIMEOUT_MS, () => {});
    await this.#client.close();
  }
}

async function boundedFetch(server: Server, url: string | URL, init: RequestInit | undefined): Promise<Response> {
  // Nothing listens for server messages between calls, so the client's standing GET stream is refused with 405, as a
  // server is allowed to do.
  if (init?.method === "GET" && !new Headers(init.headers).has("last-event-id")) {
    return new Response(null, { status: 405 });
  }
  const response = await (server.fetch ?? fetch)(url, init);
  if (!response.body) return response;
  let bytes = 0;
  const bounded = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      bytes += chunk.byteLength;
      if (bytes > MAX_RESPONSE_BYTES) throw new Error(`The response is over ${MAX_RESPONSE_BYTES} bytes.`);
      controller.enqueue(chunk);
    },
  });
  return new Response(response.body.pipeThrough(bounded), response);
}
