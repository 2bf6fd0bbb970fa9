// Requests to the addresses that an MCP server names. The server may be one that a user supplied, so none is trusted.

import { OAuthError, RegistrationRejectedError } from "@modelcontextprotocol/client";
import { abortable } from "../../common/async.ts";
import { cutWithMark } from "../../common/text.ts";
import { redact } from "../../models/redact.ts";
import { isLoopback, isPrivate } from "../addresses.ts";
import { limitResponse } from "../response-limit.ts";

export type Fetch = (url: string | URL, init?: RequestInit) => Promise<Response>;

const TIMEOUT_MS = 10_000;
const MAX_RESPONSE_BYTES = 256 * 1024;
const MAX_ERROR_CHARS = 500;
const NOT_PUBLIC = "The server names an address for its sign-in that is not a public https address.";

/** Throws unless the address is https. Only a server that is itself on loopback may name a loopback address. */
export function assertSecure(address: string | URL, serverOrigin: string): void {
  const url = URL.parse(`${address}`);
  const isSecure = url && (isLoopback(url) ? isLoopback(new URL(serverOrigin)) : url.protocol === "https:");
  if (!isSecure) throw new Error(NOT_PUBLIC);
}

/** Throws if the address has a private host. */
export function assertPublic(address: string | URL): void {
  const url = URL.parse(`${address}`);
  if (url && isPrivate(url)) throw new Error(NOT_PUBLIC);
}

/** A `fetch` that reaches only secure addresses, follows no redirect by itself, and is bounded in size and time. */
export function boundedFetch(send: Fetch, serverOrigin: string, timeoutMs: number = TIMEOUT_MS): Fetch {
  return async (url, init) => {
    assertSecure(url, serverOrigin);
    // `AbortSignal.timeout` cannot be cleared, and would keep the object awake.
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(new Error("The server did not answer in time.")), timeoutMs);
    const { signal } = deadline;
    try {
      return await abortable(send(url, { ...init, redirect: "manual", signal }).then(readWhole), signal);
    } finally {
      clearTimeout(timer);
    }
  };
}

async function readWhole(response: Response): Promise<Response> {
  const body = await limitResponse(response, MAX_RESPONSE_BYTES).arrayBuffer();
  return new Response(body.byteLength > 0 ? body : null, response);
}

/**
 * Describes a failed request without its secrets. A body that could not be parsed is never quoted, because it may hold
 * a token that is not among `secrets`.
 */
export function describeFailure(error: unknown, secrets: readonly (string | undefined)[]): string {
  const text = cutWithMark(textOf(error), MAX_ERROR_CHARS);
  return redact(
    text,
    secrets.filter((secret) => secret !== undefined),
  );
}

function textOf(error: unknown): string {
  const unreadable = "The authorization server's answer is not valid.";
  if (error instanceof RegistrationRejectedError) return `The registration was refused with HTTP ${error.status}.`;
  if (!(error instanceof Error) || error.name === "SyntaxError" || error.name.endsWith("ZodError")) return unreadable;
  if (!(error instanceof OAuthError)) return error.message;
  if (error.message.includes("Raw body:")) return unreadable;
  return error.message === error.code ? error.code : `${error.code}: ${error.message}`;
}
