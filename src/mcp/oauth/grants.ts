// One user's tokens. Every change to a server's tokens waits for the one before it, so a rotating refresh token is used
// once however many conversations need it.

import { within } from "../../common/async.ts";
import { report, TurnlogError } from "../../common/error.ts";
import { describeFailure, type Fetch } from "./fetch.ts";
import { type Grant, type KeyValues, Table } from "./rows.ts";
import { isRefused, refresh, revoke, secretsOf } from "./tokens.ts";

/** A client that you have registered with the authorization server yourself. */
export interface OAuthClient {
  id: string;
  secret?: string;
  /** The authorization server that knows this client. It is required with `secret`, which is sent to no other. */
  issuer?: string;
}

export interface TokenRequest {
  serverId: string;
  /** The access token that the server has just refused. */
  rejected?: string;
  /** The pre-registered client as it is configured now, whose secret may have changed since the sign-in. */
  client?: OAuthClient;
}

/** Once a refresh has taken this long, callers go on with the old access token if that has not expired. */
const EARLY_REFRESH_WAIT_MS = 1_000;

export class Grants {
  readonly rows: Table<Grant>;
  readonly #fetch: Fetch;
  readonly #queues = new Map<string, Promise<unknown>>();
  readonly #refreshes = new Map<string, { startedAt: number; done: Promise<Grant | undefined> }>();

  constructor(storage: KeyValues, fetch: Fetch) {
    this.rows = new Table(storage, "grant");
    this.#fetch = fetch;
  }

  /** Runs `change` when the earlier changes for this server have finished. */
  inOrder<T>(serverId: string, change: () => Promise<T>): Promise<T> {
    const done = (this.#queues.get(serverId) ?? Promise.resolve()).then(change);
    this.#queues.set(
      serverId,
      Promise.allSettled([done]).then(() => {}),
    );
    return done;
  }

  /** The grant, refreshed if that is needed. Returns `undefined` if the user has to sign in. */
  async usable({ serverId, rejected, client }: TokenRequest): Promise<Grant | undefined> {
    const grant = this.rows.get(serverId);
    if (!grant) return undefined;
    const { tokens, refreshAt = Infinity, expiresAt = Infinity } = grant;
    const isRejected = tokens.access_token === rejected;
    const isDue = tokens.refresh_token !== undefined && Date.now() >= refreshAt;
    // A refresh that is under way may end the stored access token, so other callers wait for it too.
    let running = this.#refreshes.get(serverId);
    if (!running && !isRejected && !isDue) return grant;
    running ??= {
      startedAt: Date.now(),
      done: this.inOrder(serverId, () => this.#refresh(grant, client)).finally(() => this.#refreshes.delete(serverId)),
    };
    this.#refreshes.set(serverId, running);
    if (isRejected || Date.now() >= expiresAt) return running.done;
    const waitMs = Math.max(0, running.startedAt + EARLY_REFRESH_WAIT_MS - Date.now());
    return within(running.done, waitMs, () => grant).catch(() => grant);
  }

  /** Deletes the tokens, also if the authorization server cannot be told. Returns whether it has revoked them. */
  async remove(serverId: string): Promise<boolean> {
    const grant = this.rows.get(serverId);
    if (!grant) return false;
    this.rows.delete(serverId);
    return revoke(this.#fetch, grant).catch((error: unknown) => {
      report("mcp_revocation_failed", { server: grant.server.origin, cause: describeFailure(error, secretsOf(grant)) });
      return false;
    });
  }

  async #refresh(seen: Grant, client: OAuthClient | undefined): Promise<Grant | undefined> {
    const { id, origin } = seen.server;
    const grant = this.rows.get(id);
    // The user has signed in again, or signed out, meanwhile.
    if (grant?.signInId !== seen.signInId) return grant;
    const { registration, tokens } = grant;
    if (client?.id === registration.client.client_id && isSameIssuer(client.issuer, registration.issuer))
      registration.client.client_secret = client.secret;
    try {
      if (tokens.refresh_token) {
        const refreshed = await refresh(this.#fetch, grant, tokens.refresh_token);
        this.rows.put(id, refreshed);
        return refreshed;
      }
    } catch (error) {
      const signedOut = isRefused(error);
      report("mcp_refresh_failed", { server: origin, signedOut, cause: describeFailure(error, secretsOf(grant)) });
      if (!signedOut) throw new TurnlogError("unavailable", "The authorization server could not renew the sign-in.");
    }
    this.rows.delete(id);
    return undefined;
  }
}

function isSameIssuer(configured: string | undefined, stored: string): boolean {
  return configured?.replace(/\/$/, "") === stored.replace(/\/$/, "");
}
