// What is stored for one user. These rows are a stored format: add optional fields, and change nothing else.

import type {
  AuthorizationServerMetadata,
  OAuthClientInformationMixed,
  OAuthTokens,
} from "@modelcontextprotocol/client";
import { TurnlogError } from "../../common/error.ts";

const FORMAT = 1;
const FORMAT_KEY = "format";

/** An MCP server. Its whole address is not stored, because the address may hold a key. */
export interface ServerName {
  /** The digest of the address. */
  id: string;
  origin: string;
  /** The server's `prefix`, without its separator. */
  name?: string;
}

/** An authorization server, and what the app is known as there. */
export interface Registration {
  url: string;
  issuer: string;
  metadata?: AuthorizationServerMetadata;
  /** The resource indicator that tokens are requested for. */
  resource?: string;
  client: OAuthClientInformationMixed;
  redirectUri: string;
}

/** The tokens for one server. The row's id is the server's. */
export interface Grant {
  /** The id of the sign-in that gave the tokens. A refresh keeps it. */
  signInId: string;
  server: ServerName;
  registration: Registration;
  tokens: OAuthTokens;
  scope?: string;
  signedInAt: number;
  refreshAt?: number;
  expiresAt?: number;
}

/** A pending call that waits for a sign-in. */
export interface WaitingCall {
  owner: string;
  conversationId: string;
  toolCallId: string;
}

/** The parameters with which the authorization server sent the browser back. */
export interface Callback {
  code?: string;
  iss?: string;
  error?: string;
  description?: string;
}

/** A sign-in that has not ended. */
export interface SignIn {
  server: ServerName;
  registration: Registration;
  /** It has no `state` yet, because each browser gets its own. */
  authorizationUrl: string;
  codeVerifier: string;
  /** The scopes that were needed, by which a later call finds that it can share this sign-in. */
  neededScope?: string;
  /** Only a call with the same digest of the app's settings can share this sign-in, and only until `sharedUntil`. */
  settings?: string;
  sharedUntil?: number;
  expiresAt: number;
  calls: WaitingCall[];
  /** The browsers that the user has confirmed as their own. */
  confirmed: string[];
  /** The callbacks of browsers that the user has not confirmed. Their codes have not been exchanged. */
  held: { browser: string; callback: Callback }[];
}

/** The end of a sign-in, which one call has not been told of yet. */
export interface Delivery {
  call: WaitingCall;
  error?: string;
  attempts: number;
  dueAt: number;
}

/** Synchronous storage of text, as a Durable Object's `storage.kv` is. */
export interface KeyValues {
  get(key: string): string | undefined;
  put(key: string, value: string): void;
  delete(key: string): unknown;
  list(options: { prefix: string }): Iterable<[string, string]>;
}

/** The rows of one kind, each stored as JSON under `kind:id`. */
export class Table<Row> {
  readonly #storage: KeyValues;
  readonly #prefix: string;

  constructor(storage: KeyValues, kind: "grant" | "sign-in" | "delivery") {
    this.#storage = storage;
    this.#prefix = `${kind}:`;
  }

  get(id: string): Row | undefined {
    const text = this.#storage.get(this.#prefix + id);
    return text === undefined ? undefined : JSON.parse(text);
  }

  put(id: string, row: Row): void {
    if (this.#storage.get(FORMAT_KEY) === undefined) this.#storage.put(FORMAT_KEY, `${FORMAT}`);
    this.#storage.put(this.#prefix + id, JSON.stringify(row));
  }

  delete(id: string): void {
    this.#storage.delete(this.#prefix + id);
  }

  all(): [id: string, row: Row][] {
    const entries = [...this.#storage.list({ prefix: this.#prefix })];
    return entries.map(([key, text]) => [key.slice(this.#prefix.length), JSON.parse(text)]);
  }
}

/** After a rollback, older code must neither misread nor delete the rows of a later format. */
export function assertReadable(storage: KeyValues): void {
  if (Number(storage.get(FORMAT_KEY) ?? FORMAT) > FORMAT)
    throw new TurnlogError("unavailable", "These credentials were stored by a later release of turnlog.");
}
