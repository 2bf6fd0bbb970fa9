// The conversation under test: its requests and streams, and what to do when one of them fails.
import { randomUUID } from "node:crypto";
import { EventSourceParserStream } from "eventsource-parser/stream";
import type { AgentEvent } from "../../src/kernel/events/schema.ts";

/** A check that did not hold. The message says what to do. */
export class Failure extends Error {}

export function adviceOn(error: unknown): string {
  if (error instanceof Failure) return error.message;
  if (error instanceof SyntaxError) return `The answer is not JSON. ${CHECK_URL}`;
  if (error instanceof Error && error.name === "TimeoutError")
    return "No answer in time. If the model is slow, raise --timeout. Otherwise see `wrangler tail`.";
  const cause = error instanceof Error && error.cause instanceof Error ? error.cause.message : `${error}`;
  return `The connection failed (${cause}). Check the URL, and that the worker is running.`;
}

export const CHECK_URL = "Check that the URL is where createApp is mounted, without /chat.";

const ADVICE: Record<number, string> = {
  401: "Give a valid token in TURNLOG_TOKEN or --token, or other credentials with --header.",
  403: "Use the credentials of a user who may write and erase a conversation of their own.",
  404: CHECK_URL,
  405: CHECK_URL,
  429: "Wait a minute, or raise the worker's rate limit.",
};

export interface Frame {
  cursor: string;
  event: AgentEvent;
  /** By `performance.now()`. */
  arrivedAt: number;
}

interface Parts {
  /** A blob goes as it is, and anything else as JSON. */
  body?: object;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export class Target {
  readonly id = `smoke-${randomUUID()}`;
  readonly url: string;
  readonly #headers: Headers;
  readonly #timeoutMs: number;

  constructor(url: string, headers: Headers, timeoutMs: number) {
    this.url = url;
    this.#headers = headers;
    this.#timeoutMs = timeoutMs;
  }

  /** A request under the conversation's path, whatever its status. */
  fetch(method: string, path: string, { body, signal, headers: own = {} }: Parts = {}): Promise<Response> {
    const headers = new Headers(this.#headers);
    if (body) headers.set("Content-Type", body instanceof Blob ? body.type : "application/json");
    for (const [name, value] of Object.entries(own)) headers.set(name, value);
    return fetch(`${this.url}/chat/${this.id}${path}`, {
      method,
      headers,
      body: body instanceof Blob ? body : body && JSON.stringify(body),
      // A redirect would take the credentials to an address that nobody gave.
      redirect: "manual",
      signal: signal ?? AbortSignal.timeout(this.#timeoutMs),
    });
  }

  async request(method: string, path: string, parts?: Parts): Promise<Response> {
    const response = await this.fetch(method, path, parts);
    if (response.ok) return response;
    const { status, headers } = response;
    const refusal: { error?: { code?: string; message?: string } } = Object(await response.json().catch(() => ({})));
    const { code, message = "" } = refusal.error ?? {};
    const advice = headers.has("Location")
      ? `It redirects to ${headers.get("Location")}. Give the final address or, for a sign-in page, credentials with --header.`
      : (ADVICE[status] ?? (code === "not_configured" ? "" : "The worker's log has the cause: `wrangler tail`."));
    throw new Failure(`${method} /chat/:id${path} got ${status}. ${message} ${advice}`.replaceAll("  ", " ").trim());
  }

  async json<T>(method: string, path: string, body?: object): Promise<T> {
    const response = await this.request(method, path, { body, headers: { Accept: "application/json" } });
    return JSON.parse(await response.text());
  }

  /** Reads a stream to its end, or hangs up after the first event that `isEnough`. */
  async stream(
    method: string,
    path: string,
    parts: Parts,
    isEnough?: (event: AgentEvent) => boolean,
  ): Promise<Frame[]> {
    const { body, status, headers } = await this.request(method, path, {
      ...parts,
      headers: { Accept: "text/event-stream", ...parts.headers },
    });
    const frames: Frame[] = [];
    if (status === 204 || !body) return frames;
    if (!headers.get("Content-Type")?.startsWith("text/event-stream"))
      throw new Failure(
        `A stream came as ${headers.get("Content-Type")}. Let text/event-stream pass your proxy as it is.`,
      );
    const messages = body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
    for await (const { id = "", data } of messages) {
      const event: AgentEvent = JSON.parse(data);
      frames.push({ cursor: id, event, arrivedAt: performance.now() });
      if (isEnough?.(event)) break;
    }
    return frames;
  }
}
