// One official client on one transport. Each request gets its own, so that a server's question reaches the right call.

import {
  Client,
  type DiscoverResult,
  type ElicitRequest,
  type ElicitResult,
  type PriorDiscovery,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { within } from "../common/async.ts";
import type { Authorization } from "./oauth/authorization.ts";
import type { Fetch } from "./oauth/fetch.ts";
import type { Server } from "./options.ts";
import type { ResponseTooLarge } from "./response-limit.ts";
import { tokensInHeaders, withoutTokens } from "./secrets.ts";
import { channelFetch, Relay } from "./transport.ts";

const CLIENT = { name: "turnlog", version: "1" };
const CLOSE_TIMEOUT_MS = 2_000;

/** What a handshake has agreed. Only a server of 2026-07-28 or later has `discover`, and only an older one a session. */
export interface Handshake {
  discover: DiscoverResult | undefined;
  sessionId: string | undefined;
  protocolVersion: string | undefined;
  hasTools: boolean;
}

/** How one user reaches one server. */
export interface Access {
  server: Server;
  headers: Record<string, string>;
  authorization: Authorization | undefined;
}

export class Channel {
  readonly client: Client;
  readonly tasks = new TasksClientExtension();
  readonly relay: Relay;
  /** Gets the questions that a server of a revision before 2026-07-28 sends as requests of its own. */
  onQuestion: ((request: ElicitRequest) => Promise<ElicitResult>) | undefined;
  /** Gets the client's warnings, such as for a tool that it leaves out. */
  onWarning: ((text: string) => void) | undefined;
  onListChanged: (() => void) | undefined;
  /** Set once a response was over the limit. For an event stream, the client reports only that the stream ended. */
  tooLarge: ResponseTooLarge | undefined;
  readonly #http: StreamableHTTPClientTransport;
  readonly #joined: Handshake | undefined;

  /** With `joins`, the channel uses another channel's handshake. With `listens`, it opens the server's own stream. */
  constructor({ server, headers, authorization }: Access, options: { joins?: Handshake; listens?: boolean }) {
    const { joins, listens = false } = options;
    const bounded = channelFetch(server, listens, (error) => {
      this.tooLarge = error;
    });
    const send: Fetch = async (url, init) =>
      withoutTokens(await bounded(url, init), [...tokensInHeaders(headers), ...(authorization?.secrets ?? [])]);
    this.#joined = joins;
    // The transport follows a redirect only within the origin, so an https address stays one.
    this.#http = new StreamableHTTPClientTransport(server.url, {
      requestInit: { headers },
      fetch: send,
      sessionId: joins?.sessionId,
      protocolVersion: joins?.protocolVersion,
      ...authorization?.transportOptions(send),
    });
    this.relay = new Relay(this.#http, joins !== undefined && !joins.discover);
    this.client = new Client(CLIENT, {
      capabilities: { elicitation: { form: {}, url: {} } },
      versionNegotiation: { mode: "auto" },
      inputRequired: { autoFulfill: false },
      extensions: [this.tasks],
      logger: { warn: (text) => this.onWarning?.(`${text}`) },
    });
    this.client.setRequestHandler(
      "elicitation/create",
      (request) => this.onQuestion?.(request) ?? { action: "cancel" },
    );
    this.client.setNotificationHandler("notifications/tools/list_changed", () => this.onListChanged?.());
  }

  /** Makes the handshake, unless the channel joins another's. With `isLegacy`, it does not try 2026-07-28 first. */
  async open(timeout: number, isLegacy = false): Promise<Handshake> {
    const discover = this.#joined?.discover;
    const prior: PriorDiscovery = discover ? { kind: "modern", discover } : { kind: "legacy" };
    await this.client.connect(this.relay, { timeout, prior: this.#joined || isLegacy ? prior : undefined });
    const { sessionId, protocolVersion } = this.#http;
    const hasTools = this.client.getServerCapabilities()?.tools !== undefined;
    return { discover: this.client.getDiscoverResult(), sessionId, protocolVersion, hasTools };
  }

  /** Waits briefly for what is being sent, ends a session that this channel began, and cancels every request and timer. */
  async close(): Promise<void> {
    const sent = Promise.allSettled(this.relay.notifications);
    const ended = this.#joined ? sent : sent.then(() => this.#http.terminateSession());
    await within<unknown>(Promise.allSettled([ended]), CLOSE_TIMEOUT_MS, () => {});
    await this.client.close();
    // While the client is still negotiating, it does not know its transport.
    await this.relay.close();
  }
}
