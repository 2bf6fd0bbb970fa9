// HTTP requests, with their errors, timeouts and retries.

/**
 * The options of `createClient`.
 *
 * @example
 * const options: ClientOptions = { url: "https://agent.example.com", headers: { Authorization: `Bearer ${token}` } };
 */
export interface ClientOptions {
  /** Where the app is mounted, without `/chat`. Default: the root of the page's origin. */
  url?: string;
  /** Sent with every request. A function is called before each request and reconnection, so it can renew a token. */
  headers?: Record<string, string> | (() => Record<string, string> | Promise<Record<string, string>>);
  /** Replaces `fetch`, for example to send cookies to another origin. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
  /** The wait before the first retry. It doubles each time, up to 32 times as long. Default: 400. */
  retryMs?: number;
  /** A stream that is silent for this long counts as dead. Keep it above the app's `heartbeatMs`. Default: 40,000. */
  silenceMs?: number;
  /** How long the server has to begin its answer. It doubles each time that a command is sent again. Default: 15,000. */
  timeoutMs?: number;
  /**
   * Keeps the stream of a hidden tab open. By default a hidden tab disconnects between replies, and catches up when it
   * is shown.
   */
  whileHidden?: boolean;
}

/**
 * A request that failed. `code` is the server's, or else `network` or `bad_response`.
 *
 * @example
 * await chat.send(text).catch((error) => alert(error instanceof ClientError ? error.code : error));
 */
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
  /** The prefix of the path. Default: `/chat`. */
  root?: string;
  method?: string;
  query?: Record<string, string | number | boolean | undefined>;
  /** A blob is sent as it is, and anything else as JSON. */
  body?: object;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** Set if a repeat could do harm. The request is then sent once, with no timeout. */
  once?: boolean;
}

type Read<T> = (response: Response) => Promise<T>;

const MAX_RETRIES = 3;
/** The slowest upload speed that the timeout allows for. */
const MIN_BYTES_PER_MS = 5;
const MAX_DOUBLINGS = 5;
const MAX_RETRY_AFTER_MS = 60_000;

const NO_ANSWER = "The server did not answer in time.";

/**
 * A random id for a conversation or a message. Unlike `crypto.randomUUID`, it works on a page served over `http:`.
 *
 * @example
 * const message = { id: createId(), content: "Book it." };
 * await chat.send(message).catch(() => chat.send(message)); // It runs once.
 */
export function createId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Encodes an id as a path segment. It refuses "", "." and "..", which a URL would resolve to another route. */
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

/** Whether the same request may succeed later without any change. */
export function isRetryable({ status, code }: ClientError): boolean {
  if (code === "not_configured" || code === "misconfigured") return false;
  return status < 400 || status >= 500 || status === 408 || status === 429;
}

/**
 * Whether calling `headers` again may give a valid token. The server ends a stream at the moment when its token
 * expires, and the page's clock may be a little behind the server's.
 */
export function mayRenewToken({ headers }: ClientOptions, { status, message }: ClientError, failures: number): boolean {
  return status === 401 && message.includes("expired") && typeof headers === "function" && failures < MAX_DOUBLINGS;
}

/**
 * Waits before a retry, or until `signal` aborts. The jitter keeps clients from all reconnecting at once after a
 * restart.
 */
export function backOff(
  { retryMs = 400 }: ClientOptions,
  failures: number,
  signal?: AbortSignal,
  retryAfterMs = 0,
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

/** The current value of the `headers` option. */
export async function headersOf({ headers }: ClientOptions): Promise<Headers> {
  return new Headers(typeof headers === "function" ? await headers() : headers);
}

function urlOf({ url = "" }: ClientOptions, path: string, { root = "/chat", query = {} }: RequestParts): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value !== undefined) search.set(name, `${value}`);
  return `${url.replace(/\/$/, "")}${root}${path}${`${search}` && `?${search}`}`;
}

/** Makes one request and reads its body. It throws if the server refuses the request or goes silent. */
export async function request<T>(
  options: ClientOptions,
  path: string,
  parts: RequestParts,
  read: Read<T>,
  failures = 0,
): Promise<T> {
  const { fetch: send = fetch, timeoutMs = 15_000, silenceMs = 40_000 } = options;
  const { method, signal, once } = parts;
  const body = parts.body instanceof Blob ? parts.body : parts.body && JSON.stringify(parts.body);
  const attempt = new AbortController();
  const abort = (): void => attempt.abort();
  let timer: ReturnType<typeof setTimeout> | undefined;
  const abortIn = (ms: number): void => {
    if (timer) clearTimeout(timer);
    if (!attempt.signal.aborted) timer = setTimeout(abort, ms);
  };
  // Not `AbortSignal.any`, which Safari lacks before 17.4.
  signal?.addEventListener("abort", abort);
  try {
    const headers = await headersOf(options);
    const type = body instanceof Blob ? body.type || "application/octet-stream" : "application/json";
    const own = { Accept: "application/json", ...(body && { "Content-Type": type }), ...parts.headers };
    for (const [name, value] of Object.entries(own)) headers.set(name, value);
    signal?.throwIfAborted();

    const size = body instanceof Blob ? body.size : (body?.length ?? 0);
    if (!once) abortIn(timeoutMs * 2 ** failures + size / MIN_BYTES_PER_MS);
    const address = urlOf(options, path, parts);
    const answer = await send(address, { method, headers, body, signal: attempt.signal, cache: "no-store" });
    attempt.signal.throwIfAborted();
    abortIn(silenceMs);
    // Each chunk resets the timeout, so a large page on a slow connection is not mistaken for silence.
    const listening = new TransformStream({
      transform(chunk, controller) {
        abortIn(silenceMs);
        controller.enqueue(chunk);
      },
    });
    // Chromium gives a 204 an empty body, which the `Response` constructor refuses for that status.
    const stream = answer.status === 204 ? null : answer.body?.pipeThrough(listening, { signal: attempt.signal });
    const response = new Response(stream, answer);
    if (!response.ok) throw await errorOfResponse(response);
    return await read(response);
  } catch (error) {
    throw attempt.signal.aborted ? new ClientError("network", NO_ANSWER) : toClientError(error);
  } finally {
    signal?.removeEventListener("abort", abort);
    abort();
    if (timer) clearTimeout(timer);
  }
}

async function errorOfResponse(response: Response): Promise<ClientError> {
  const { status } = response;
  const refusal = await readJson<{ error?: { code?: string; message?: string } } | null>(response).catch(() => null);
  const { code = "bad_response", message = `The server answered ${status}.${status === 404 ? " Check `url`." : ""}` } =
    refusal?.error ?? {};
  return new ClientError(code, message, status, Number(response.headers.get("Retry-After")) * 1_000 || 0);
}

/** This avoids `response.json()`, because in Safari its error is not a `SyntaxError`. */
export async function readJson<T>(response: Response): Promise<T> {
  return JSON.parse(await response.text());
}

export function readBlob(response: Response): Promise<Blob> {
  return response.blob();
}

/** Makes a request, and retries it if the network or the server fails. By default it returns the parsed JSON. */
export async function call<T>(
  options: ClientOptions,
  path: string,
  parts: RequestParts,
  read: Read<T> = readJson,
): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await request(options, path, parts, read, failures);
    } catch (thrown) {
      const error = toClientError(thrown);
      parts.signal?.throwIfAborted();
      // A person is waiting, so a rate limit or a read that timed out is reported instead of retried.
      const isSlow = error.status === 429 || (!parts.method && error.message === NO_ANSWER);
      const maySucceed = isRetryable(error) || mayRenewToken(options, error, failures);
      if (parts.once || failures === MAX_RETRIES || !maySucceed || isSlow) throw error;
      await backOff(options, failures, parts.signal, error.retryAfterMs);
    }
  }
}
