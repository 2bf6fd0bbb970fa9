// What an app's server code and routes can do with a user's sign-ins.

import { TurnlogError } from "../../common/error.ts";
import type { McpConnection } from "../../common/sign-in.ts";
import type { CredentialsApi, Outcome, ReachCredentials } from "./credentials.ts";
import { browserOf, keyOf, type Link, linkIsGone, linkIsNotYours, parseLink } from "./link.ts";

/**
 * The MCP servers that one user is signed in to.
 *
 * @example
 * for (const { id } of await oauth.connections(user.id).list()) await oauth.connections(user.id).signOut(id);
 */
export interface Connections {
  /** The connections. They hold no token. */
  list(): Promise<McpConnection[]>;
  /**
   * Finishes a sign-in with the code that the user's browser has shown at its end. Pass only a code that you know came
   * from this user. A wrong code throws `not_found`, and a sign-in that fails throws `conflict`.
   */
  confirm(code: string): Promise<McpConnection>;
  /** Deletes the tokens of one connection. `revoked` says whether the authorization server has revoked them too. */
  signOut(id: string): Promise<{ revoked: boolean }>;
  /** Signs the user out of every server, ends their sign-ins that are under way, and leaves nothing stored. */
  erase(): Promise<void>;
}

export function connectionsOf(reach: ReachCredentials, userId: string): Connections {
  if (typeof userId !== "string" || userId === "")
    throw new TurnlogError("invalid_request", "connections() needs a user's id.");
  const call = async <T>(use: (credentials: CredentialsApi) => Promise<T>): Promise<T> =>
    reach(await keyOf(userId), use);
  return {
    list: () => call((credentials) => credentials.list()),
    async confirm(code) {
      const browser = await browserOf(`${code}`);
      return connectionOrThrow(await call((credentials) => credentials.confirm(browser)));
    },
    signOut: (id) => call((credentials) => credentials.signOut(id)),
    erase: () => call((credentials) => credentials.erase()),
  };
}

/** The user says that the window which has this code is theirs, before the window leaves for the authorization server. */
export async function confirmWindow(
  reach: ReachCredentials,
  userId: string,
  url: string,
  code: string,
): Promise<Link & { browser: string; authorizationUrl: string }> {
  const link = parseLink(url);
  if (link && link.userKey !== (await keyOf(userId))) throw linkIsNotYours();
  const browser = await browserOf(code);
  const opened = link && (await reach(link.userKey, (credentials) => credentials.open(link.signInId, browser)));
  if (!link || !opened) throw linkIsGone();
  return { ...link, browser, authorizationUrl: opened.authorizationUrl };
}

export function connectionOrThrow(outcome: Outcome): McpConnection {
  if (outcome.status === "signedIn") return outcome.connection;
  if (outcome.status === "failed") throw new TurnlogError("conflict", outcome.message);
  throw new TurnlogError(
    "not_found",
    "No sign-in of yours is waiting for this code. Check it, or open the link again.",
  );
}
