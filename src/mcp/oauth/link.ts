// The names and secrets of a sign-in.
//
// A link names a user's credentials and one sign-in, and proves nothing about the person who opens it. The browser that
// opens it gets a confirmation code, in a cookie. The account is attached only if the same browser comes back from the
// authorization server, and the link's own user has confirmed that code in an authenticated request. There are three
// ways to confirm it: the visit itself passes `auth`, as with a session cookie; the app's page gets the code from the
// window that it opened; or the user types the code that the last page shows.

import { TurnlogError } from "../../common/error.ts";
import { digest } from "../../common/json.ts";
import type { Callback } from "./rows.ts";

export interface Link {
  /** The name of the user's credentials. It is a digest, because it reaches the authorization server in `state`. */
  userKey: string;
  signInId: string;
}

/** What OAuth's `state` holds. */
export interface State extends Link {
  /** The digest of the confirmation code of the browser that opened the link. */
  browser: string;
}

/** A digest that can stand in a URL. */
export async function keyOf(value: string): Promise<string> {
  return (await digest(value)).replaceAll("+", "-").replaceAll("/", "_");
}

export function createSignInId(): string {
  return crypto.randomUUID().replaceAll("-", "");
}

export function formatLink({ userKey, signInId }: Link): string {
  return `${userKey}.${signInId}`;
}

/** Reads a link's whole address, or its last segment. */
export function parseLink(text: string): Link | undefined {
  const [, userKey, signInId] = /(?:^|\/)([\w-]{24})\.([\da-f]{32})$/.exec(text) ?? [];
  return userKey && signInId ? { userKey, signInId } : undefined;
}

export function linkIsGone(): TurnlogError {
  return new TurnlogError("not_found", "This link has expired, or has been used. Ask again in the chat for a new one.");
}

export function linkIsNotYours(): TurnlogError {
  return new TurnlogError("forbidden", "This link belongs to another user. No account was connected.");
}

export function withState(authorizationUrl: string, state: State): string {
  const url = new URL(authorizationUrl);
  url.searchParams.set("state", `${formatLink(state)}.${state.browser}`);
  return url.href;
}

export function parseState(text: string): State | undefined {
  const [, linkText = "", browser] = /^(.{57})\.([\w-]{24})$/.exec(text) ?? [];
  const link = parseLink(linkText);
  return link && browser ? { ...link, browser } : undefined;
}

/** Crockford's base 32, which has no two characters that look alike. */
const CODE_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const CODE_CHARS = 12;

/** A code of 60 random bits, such as `7KQ2-M9XD-04TB`. */
export function createCode(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(CODE_CHARS));
  const code = Array.from(bytes, (byte) => CODE_ALPHABET[byte % CODE_ALPHABET.length]).join("");
  return code.replace(/.{4}(?!$)/g, "$&-");
}

export function isCode(text: string): boolean {
  return /^[\dA-Z]{4}(-[\dA-Z]{4}){2}$/.test(text);
}

/** The digest of a code, however a person has typed it. */
export function browserOf(code: string): Promise<string> {
  const plain = code
    .normalize("NFKC")
    .toUpperCase()
    .replace(/[^\dA-Z]/g, "");
  return keyOf(plain.replaceAll("O", "0").replace(/[IL]/g, "1"));
}

/** Anyone can send a callback, and one may be stored, so its parameters are bounded. */
const MAX_PARAMETER_CHARS = 8_192;

export function callbackOf({ searchParams }: URL): Callback {
  const read = (name: string): string | undefined => searchParams.get(name)?.slice(0, MAX_PARAMETER_CHARS);
  const error = read("error");
  return error
    ? { error, description: read("error_description"), iss: read("iss") }
    : { code: read("code"), iss: read("iss") };
}
