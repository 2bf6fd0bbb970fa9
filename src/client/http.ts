// Requests, their errors, and when to try again.

/** What `createClient` takes. */
export interface ClientOptions {
  /** Where the app is mounted, without `/chat`. Default: the root of the page's origin. */
  url?: string;
  /** A function is asked before every request and every reconnection, so it can renew a token. */
  headers?: Record<string, string> | (() => Record<string, string> | Promise<Record<string, string>>);
  /** Replaces `fetch`, for example to send cookies to another origin. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
  /** The wait before the first retry. It doubles each time, up to 32 times as long. Default: 400. */
  retryMs?: number;
  /** A stream that is silent for this long counts as dead. Keep it above the app's `heartbeatMs`. Default: 40,000. */
  silenceMs?: number;
}

/** A request that failed. `code` is the server's, or else `network` or `bad_response`. */
export class ClientError extends Error {
  override readonly name = "ClientError";
  readonly code: string;
  /** The HTTP status, or 0 if there was no response. */
  readonly status: number;
  /** How long the server asked the client to wait. */
  readonly retryAfterMs: number;

  constructor(code: string, message: string, status = 0, retryAfterMs = 0) {
    super(message);
    this.code = code;
    this.status = status;
    this.retryAfterMs = retryAfterMs;
  }
}

export interface RequestParts {
  method?: string;
  query?: Record<string, string | number | undefined>;
  /** A blob goes as it is, and anything else as JSON. */
  body?: object;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

const MAX_RETRIES = 3;
const MAX_DOUBLINGS = 5;
const MAX_RETRY_AFTER_MS = 60_000;

/** A random id for a conversation or a message. Unlike `crypto.randomUUID`, it works on a page served over `http:`. */
export function createId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** An id as one segment of a path. A URL would resolve the three that are refused, and so name another route. */
export function segment(id: string): string {
  if (/^\.{0,2}$/.test(id)) throw new ClientError("invalid_request", `"${id}" cannot be an id.`, 400);
  return `/${encodeURIComponent(id)}`;
}

export function toClientError(error: unknown): ClientError {
  if (error instanceof ClientError) return error;
  if (error instanceof SyntaxError) return new ClientError("bad_response", "The response is not JSON. Check `url`.");
  const failure = new ClientError("network", "The server could not be reached, or does not list this page's origin.");
  failure.cause = error;
  return failure;
}

/** Whether the same request may succeed later, with nobody changing anything. */
export function mayHeal({ status, code }: ClientError): boolean {
  if (code === "not_configured" || code === "misconfigured") return false;
  return status < 400 || status >= 500 || status === 408 || status === 429;
}

/** Waits before a retry, or until `signal` aborts. The jitter keeps a restarted server's clients apart. */
export function backOff(
  { retryMs = 400 }: ClientOptions,
  failures: number,
  { retryAfterMs }: ClientError,
  signal?: AbortSignal,
): Promise<void> {
  const waitMs = retryMs * 2 ** Math.min(failures, MAX_DOUBLINGS) * (0.5 + Math.random() / 2);
  return new Promise((resolve) => {
    const done = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, waitMs + Math.min(retryAfterMs, MAX_RETRY_AFTER_MS));
    if (signal?.aborted) done();
    else signal?.addEventListener("abort", done);
  });
}

/** One request to a path under `/chat`. Any status but a 2xx throws. */
export async function request(options: ClientOptions, path: string, parts: RequestParts): Promise<Response> {
  const { url = "", headers: given, fetch: send = fetch } = options;
  const { method, query = {}, body, signal } = parts;
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value !== undefined) search.set(name, `${value}`);
  const headers = new Headers(typeof given === "function" ? await given() : given);
  const type = body instanceof Blob ? body.type || "application/octet-stream" : "application/json";
  const own = { Accept: "application/json", ...(body && { "Content-Type": type }), ...parts.headers };
  for (const [name, value] of Object.entries(own)) headers.set(name, value);

  const address = `${url.replace(/\/$/, "")}/chat${path}${`${search}` && `?${search}`}`;
  const response = await send(address, {
    method,
    headers,
    body: body instanceof Blob ? body : body && JSON.stringify(body),
    signal,
    cache: "no-store",
  });
  if (response.ok) return response;
  const { status } = response;
  const refusal = await readJson<{ error?: { code?: string; message?: string } } | null>(response).catch(() => null);
  const { code = "bad_response", message = `The server answered ${status}.${status === 404 ? " Check `url`." : ""}` } =
    refusal?.error ?? {};
  throw new ClientError(code, message, status, Number(response.headers.get("Retry-After")) * 1_000 || 0);
}

export async function readJson<T>(response: Response): Promise<T> {
  return JSON.parse(await response.text());
}

/** A request's JSON. One that is `repeatable` is sent again when the network or the server fails. */
export async function requestJson<T>(
  options: ClientOptions,
  path: string,
  parts: RequestParts,
  repeatable = true,
): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await readJson<T>(await request(options, path, parts));
    } catch (thrown) {
      const error = toClientError(thrown);
      parts.signal?.throwIfAborted();
      // A person is waiting, and would rather hear of a rate limit than sit through it.
      if (!repeatable || failures === MAX_RETRIES || !mayHeal(error) || error.status === 429) throw error;
      await backOff(options, failures, error, parts.signal);
    }
  }
}
