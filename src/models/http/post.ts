import { OpenAI } from "openai/client";
import type { Endpoint } from "./endpoint.ts";
import type { Fetch } from "./options.ts";

/** Each request's own `fetch`, found by its signal, so that one client can serve every model. */
const fetchers = new WeakMap<AbortSignal, Fetch>();

/** Carries an error response past the client, which would read its body without a bound. */
class Refusal extends Error {
  readonly response: Response;

  constructor(response: Response) {
    super("Refused");
    this.response = response;
  }
}

/** What `post` gives the client. */
type Posted = { method: "post"; path: string; headers: Endpoint["headers"]; body: string; signal: AbortSignal };
type Built = Awaited<ReturnType<OpenAI["buildRequest"]>>;

/**
 * A client that holds no address, key or timer, and takes nothing from the environment. It overrides members that a
 * minor release may change, so package.json names one version of `openai`.
 */
class SharedClient extends OpenAI {
  #plain: Built | undefined;

  constructor() {
    super({
      apiKey: "unused",
      adminAPIKey: null,
      baseURL: null,
      organization: null,
      project: null,
      maxRetries: 0,
      logLevel: "off",
    });
    // No option stops the client from reading these from OPENAI_CUSTOM_HEADERS.
    this._options.defaultHeaders = undefined;
  }

  protected override async authHeaders(): Promise<undefined> {}

  protected override validateHeaders(): void {}

  /** The client's own headers never change and are slow to build, so each request starts from a copy of them. */
  override async buildRequest(options: Posted): Promise<Built> {
    this.#plain ??= await super.buildRequest({ method: "post", path: "/" });
    const { req, timeout } = this.#plain;
    const headers = new Headers(req.headers);
    for (const [name, value] of Object.entries(options.headers)) headers.set(name, value);
    return { url: options.path, timeout, req: { headers, body: options.body, signal: options.signal } };
  }

  override async fetchWithTimeout(url: RequestInfo, init: RequestInit = {}): Promise<Response> {
    const send = (init.signal && fetchers.get(init.signal)) ?? fetch;
    // A redirect would take the key to an address that nobody configured.
    const response = await send(String(url), { ...init, method: "POST", redirect: "manual" });
    if (!response.ok) throw new Refusal(response);
    return response;
  }
}

let client: SharedClient | undefined;

/** Sends one request and gives the response unread, whatever its status. Rejects as `fetch` does. */
export async function post(endpoint: Endpoint, body: string, signal: AbortSignal, send?: Fetch): Promise<Response> {
  client ??= new SharedClient();
  if (send) fetchers.set(signal, send);
  try {
    return await client.post(endpoint.url, { body, headers: endpoint.headers, signal }).asResponse();
  } catch (error) {
    const cause = (error instanceof Error && error.cause) || error;
    if (cause instanceof Refusal) return cause.response;
    throw cause;
  }
}
