// A browser's two visits during a sign-in: to the link, and to the callback. `mcp/oauth/link.ts` says why they are safe.

import type { Context } from "hono";
import { deleteCookie, getCookie, setCookie } from "hono/cookie";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import { DAY_MS } from "../common/limits.ts";
import { WINDOW_PARAMETER } from "../common/sign-in.ts";
import {
  browserOf,
  callbackOf,
  createCode,
  isCode,
  keyOf,
  type Link,
  linkIsGone,
  linkIsNotYours,
  parseLink,
  parseState,
  withState,
} from "../mcp/oauth/link.ts";
import type { McpOAuth } from "../mcp/oauth/options.ts";
import { codePage, continuePage, errorPage, redirect, signedInPage } from "./pages.ts";

export interface Visitor {
  c: Context;
  oauth: McpOAuth;
  /** The user, if `auth` knows the browser, as by a cookie. */
  userId: string | undefined;
  /** The other origins whose pages may call the app. */
  origins: string[];
}

export async function openLink(visitor: Visitor): Promise<Response> {
  const { c, oauth, origins } = visitor;
  const link = parseLink(c.req.path);
  if (!link) throw linkIsGone();
  const isUser = await isUserOf(link, visitor);
  const isWindow = c.req.query(WINDOW_PARAMETER) !== undefined;
  // Some apps give a guest's id to a request without a token. The page that opened the window knows better.
  if (isUser === false && !isWindow) throw linkIsNotYours();
  const cookie = cookieOf(link, visitor);
  // A second visit keeps the code, so that the first tab can still finish.
  const code = cookie.code ?? createCode();
  const browser = await browserOf(code);
  const opened = await oauth.reach(link.userKey, (credentials) =>
    credentials.open(link.signInId, isUser ? browser : undefined),
  );
  if (!opened) throw linkIsGone();
  cookie.set(code);
  const url = withState(opened.authorizationUrl, { ...link, browser });
  if (isWindow) return continuePage(c, opened.server, url, { code, origins: [new URL(oauth.url).origin, ...origins] });
  // Anyone else is not redirected, or a user's own server could make the app's address lead anywhere.
  return isUser ? redirect(c, url) : continuePage(c, opened.server, url);
}

export async function receiveCallback(visitor: Visitor): Promise<Response> {
  const { c, oauth } = visitor;
  const state = parseState(c.req.query("state") ?? "");
  if (!state) throw linkIsGone();
  const { userKey, signInId, browser } = state;
  const cookie = cookieOf(state, visitor);
  const { code = "" } = cookie;
  const visit = { browser, hasCookie: code !== "" && (await browserOf(code)) === browser };
  const isUser = await isUserOf(state, visitor);
  const callback = callbackOf(new URL(c.req.url));
  const outcome = await oauth.reach(userKey, (credentials) =>
    credentials.receive(signInId, { ...visit, isUser }, callback),
  );
  switch (outcome.status) {
    case "signedIn":
      cookie.delete();
      return signedInPage(c, outcome.connection.server);
    case "unconfirmed":
      return codePage(c, outcome.server, code);
    case "unknown":
      throw linkIsGone();
    case "otherUser":
      throw linkIsNotYours();
    case "otherBrowser":
      throw new TurnlogError(
        "forbidden",
        "This sign-in was begun in another browser, or this browser keeps no cookies. No account was connected.",
      );
    case "failed":
      throw new TurnlogError("conflict", outcome.message);
  }
}

/** A person reads these responses, so an error is a page and not JSON. */
export function showingErrors(c: Context, visit: () => Promise<Response>): Promise<Response> {
  return visit().catch((error: unknown) => {
    if (error instanceof TurnlogError && error.status < 500) return errorPage(c, error);
    report("request_failed", { cause: describeCause(error) });
    return errorPage(c, new TurnlogError("unavailable", "The app could not be reached. Load this page again."));
  });
}

async function isUserOf({ userKey }: Link, { userId }: Visitor): Promise<boolean | undefined> {
  return userId === undefined ? undefined : (await keyOf(userId)) === userKey;
}

/** The cookie that holds the browser's confirmation code. Each sign-in has its own. */
function cookieOf(
  { signInId }: Link,
  { c, oauth }: Visitor,
): { code: string | undefined; set(code: string): void; delete(): void } {
  const name = `turnlog-sign-in-${signInId.slice(0, 8)}`;
  // With the `__Host-` prefix, no other subdomain can plant a code that it knows. Loopback addresses have no https.
  const prefix = new URL(oauth.url).protocol === "https:" ? "host" : undefined;
  const options = { prefix, path: "/", httpOnly: true, sameSite: "Lax" } as const;
  const stored = prefix ? getCookie(c, name, prefix) : getCookie(c, name);
  return {
    code: stored !== undefined && isCode(stored) ? stored : undefined,
    set: (code) => setCookie(c, name, code, { ...options, maxAge: DAY_MS / 1_000 }),
    delete: () => void deleteCookie(c, name, options),
  };
}
