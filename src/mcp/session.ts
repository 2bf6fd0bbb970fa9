// The official client, made to end promptly and to read no more than an isolate can hold.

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
const GOODBYE_TIMEOUT_MS = 2_000;

/** An isolate has 128 MB for all its objects. */
const MAX_RESPONSE_BYTES = 16 * 1024 * 1024;

/** The error of a request whose stream ended with no answer. */
const STREAM_ENDED = { code: -32_000, message: "The response's stream ended before its answer." };

/** Whether the server itself answered with this error, so that the call's outcome is known. */
export function isRefusal(error: unknown): boolean {
  return error instanceof ProtocolError && error.message !== STREAM_ENDED.message;
}

class Transport extends StreamableHTTPClientTransport {
  /** Closing would abort a cancel that is still on its way, so it waits for these. */
  readonly notifications: Promise<void>[] = [];

  override send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    // The client would wait out its timeout. It ignores this second answer to a request that has had one.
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

  /** Lets the server free its session, if it answers soon, and then drops every request and timer. */
  async close(): Promise<void> {
    const goodbye = Promise.allSettled(this.#transport.notifications).then(() => this.#transport.terminateSession());
    await within<unknown>(Promise.allSettled([goodbye]), GOODBYE_TIMEOUT_MS, () => {});
    await this.#client.close();
  }
}

async function boundedFetch(server: Server, url: string | URL, init: RequestInit | undefined): Promise<Response> {
  // Nothing here listens between calls, so the standing stream is declined as a server may decline it.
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
