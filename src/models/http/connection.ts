import { TurnlogError } from "../../common/error.ts";
import { withDefaults } from "../../common/limits.ts";
import { type Model, ModelError, type ModelSettings, type RetryPolicy, type Timeouts } from "../model.ts";

/** The part of `fetch` that a model uses. */
export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

/** The part of the `openai` package's `OpenAI` and `AzureOpenAI` that a model uses. Any copy of the package has it. */
export interface OpenAIClient {
  baseURL: string;
  apiKey: string | null;
  buildRequest(options: { method: "post"; path: string }): Promise<{ req: { headers: Headers }; url: string }>;
  post(
    path: string,
    options: {
      body: unknown;
      headers: Record<string, string>;
      signal: AbortSignal;
      maxRetries: number;
      fetchOptions: { redirect: "manual" };
    },
  ): { asResponse(): Promise<Response> };
}

/** What `chatCompletionsModel` and `responsesModel` both take. */
export interface ProviderOptions extends Timeouts, Pick<Model, "thinkTag" | "prices"> {
  /** The provider's name for the model. */
  model: string;
  /** Tokens of input and output together. */
  contextWindow: number;
  /** Such as `https://openrouter.ai/api/v1`. Unset or blank means OpenAI. */
  baseURL?: string | undefined;
  /** Sent as a bearer token. Unset or blank means none: the environment is never read. */
  apiKey?: string | undefined;
  /** Sent with every request. Their values are kept out of errors, like the key. */
  headers?: Record<string, string | undefined>;
  settings?: ModelSettings;
  /** Makes the request in place of the global `fetch`. The body is a string, or a stream if it holds stored files. */
  fetch?: Fetch;
  /** Your own `OpenAI` or `AzureOpenAI`, in place of `baseURL`, `apiKey` and `fetch`. Its own retries are turned off. */
  client?: OpenAIClient;
  retry?: Partial<RetryPolicy>;
  /** `false` neither stores reasoning state nor sends any back. */
  providerState?: boolean;
  /** `false` keeps the agent's `output` schema out of the request, for a provider that refuses it. */
  responseFormat?: boolean;
  /** `false` sends a line of text in place of each image and binary file, for a model that reads only text. */
  attachments?: boolean;
  /**
   * How a conversation's requests find the provider's cache: by Anthropic's `marks` (Chat Completions only), by OpenAI's
   * `key`, or by Workers AI's `affinity` header. Default: whichever the address is known to take, or else none.
   */
  cache?: "marks" | "key" | "affinity" | false;
  /** How closely images are read. Default: `high`, where the server is known to take the field. */
  imageDetail?: "low" | "high" | "auto" | "original";
}

/** Throws for a mistake in the code. The address and the key come from a deployment, so a request reports those. */
export function checkOptions(options: ProviderOptions): void {
  if (typeof options.model !== "string" || !options.model.trim()) {
    throw new TurnlogError("misconfigured", "`model` must be the name of a model");
  }
  if (options.client && (options.baseURL?.trim() || options.apiKey?.trim() || options.fetch)) {
    throw new TurnlogError("misconfigured", "With `client`, `baseURL`, `apiKey` and `fetch` must be set on the client");
  }
  const { input, output, cachedInput = 0, cacheWrite = 0 } = options.prices ?? { input: 0, output: 0 };
  if (![input, output, cachedInput, cacheWrite].every((price) => Number.isFinite(price) && price >= 0)) {
    throw new TurnlogError("misconfigured", "`prices` must be dollars for a million tokens, with `input` and `output`");
  }
  for (const name of ["contextWindow", "firstTokenTimeoutMs", "nextTokenTimeoutMs"] as const) {
    const value = options[name];
    if (value === undefined && name !== "contextWindow") continue;
    if (typeof value !== "number" || !(value > 0))
      throw new TurnlogError("misconfigured", `\`${name}\` must be a number above 0`);
  }
}

/** `over` laid on `base`. Headers and body fields are merged by name. */
export function mergeSettings(base: ModelSettings | undefined, over: ModelSettings): ModelSettings {
  if (!base) return over;
  return {
    ...withDefaults(base, over),
    headers: { ...base.headers, ...over.headers },
    body: { ...base.body, ...over.body },
  };
}

const OPENAI_BASE_URL = "https://api.openai.com/v1";
const API_PATH = /\/*(?:\/chat\/completions|\/responses)?\/*$/;
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const HEADER_VALUE = /^[\t\x20-\x7e\x80-\xff]*$/;

/** Where one request goes, and with what credentials. */
export interface Endpoint {
  url: string;
  /** The API's path, which `url` ends in. */
  path: string;
  headers: Record<string, string>;
  /** The model and its address, with no credentials. Reasoning state goes back to the same origin only. */
  origin: string;
  /** Whatever may be a credential, to be kept out of errors. */
  secrets: string[];
}

/** Reads the address and the key as people paste them. No error repeats either. */
export function resolveEndpoint(
  options: ProviderOptions,
  path: string,
  moreHeaders: Record<string, string> | undefined,
): Endpoint {
  const baseURL = (options.client ?? options).baseURL?.trim();
  const url = parseAddress(baseURL || OPENAI_BASE_URL);
  const address = url.origin + url.pathname.replace(API_PATH, "") + path;
  const given = new Map<string, string>();
  const secrets = [...url.searchParams.values()];

  if (url.username || url.password) {
    // `unescape` gives one character a byte, which is what `btoa` takes.
    const login = [unescape(url.username), unescape(url.password)];
    given.set("authorization", `Basic ${btoa(login.join(":"))}`);
    secrets.push(...login);
  }
  const apiKey = options.apiKey?.trim().replace(/^Bearer\s+/i, "");
  if (apiKey) {
    if (!HEADER_VALUE.test(apiKey)) {
      throw misconfigured(
        "provider_auth",
        "The model's API key holds a line break or a stray character. Set it again.",
      );
    }
    given.set("authorization", `Bearer ${apiKey}`);
    secrets.push(apiKey);
  }
  for (const [name, untrimmed] of [...Object.entries(options.headers ?? {}), ...Object.entries(moreHeaders ?? {})]) {
    const value = untrimmed?.trim();
    if (!value) continue;
    if (!HEADER_NAME.test(name) || !HEADER_VALUE.test(value)) {
      throw misconfigured("provider_rejected", "One of the model's `headers` holds a character that HTTP forbids.");
    }
    given.set(name.toLowerCase(), value);
  }
  if (!baseURL && given.size === 0 && !options.fetch) {
    throw misconfigured("provider_auth", "The model has no API key. Set `apiKey`, or `baseURL` for a local server.");
  }

  return {
    url: address + url.search,
    path,
    headers: { accept: "text/event-stream", "content-type": "application/json", ...Object.fromEntries(given) },
    origin: `${options.model.trim()} at ${address}`,
    secrets: [...secrets, ...given.values()],
  };
}

function parseAddress(address: string): URL {
  if (/^https?:\/\//i.test(address) && URL.canParse(address)) return new URL(address);
  throw misconfigured("provider_rejected", "The model's `baseURL` must be an address that starts with http(s)://.");
}

function misconfigured(code: "provider_auth" | "provider_rejected", message: string): ModelError {
  return new ModelError(code, message, { refused: true, misconfigured: true });
}
