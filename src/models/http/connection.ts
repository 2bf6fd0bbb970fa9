// Where a request goes, with what credentials, and what is known of the server at that address.

import { ModelError } from "../model.ts";
import type { CommonOptions } from "../provider.ts";

/** workerd sends no `User-Agent` by itself, and some gateways refuse a request that has none. */
const HEADERS = { accept: "text/event-stream", "content-type": "application/json", "user-agent": "turnlog" };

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
export interface ProviderOptions extends CommonOptions {
  /** The provider's name for the model. */
  model: string;
  /** Such as `https://openrouter.ai/api/v1`. Unset or blank means OpenAI. */
  baseURL?: string | undefined;
  /** Sent as a bearer token. Unset or blank means none: the environment is never read. */
  apiKey?: string | undefined;
  /** Sent with every request. Their values are kept out of errors, like the key. */
  headers?: Record<string, string | undefined>;
  /** Makes the request in place of the global `fetch`. The body is a string, or a stream if it holds stored files. */
  fetch?: Fetch;
  /** Your own `OpenAI` or `AzureOpenAI`, in place of `baseURL`, `apiKey` and `fetch`. Its own retries are turned off. */
  client?: OpenAIClient;
  /** `false` neither stores reasoning state nor sends any back. */
  providerState?: boolean;
  /**
   * How a conversation's requests find the provider's cache: by Anthropic's `marks` (Chat Completions only), by OpenAI's
   * `key`, or by Workers AI's `affinity` header. Default: whichever the address is known to take, or else none.
   */
  cache?: "marks" | "key" | "affinity" | false;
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
    headers: { ...HEADERS, ...Object.fromEntries(given) },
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

// Some servers refuse any field that they do not know, so some fields go only to addresses that are known to take them.

/** Matches a provider's own hosts, and its path on Cloudflare's AI Gateway. */
function addressOf(hosts: string, gatewayPath: string): RegExp {
  return new RegExp(`^https://(?:${hosts}|gateway\\.ai\\.cloudflare\\.com/v1/[^/]+/[^/]+/${gatewayPath})/`);
}

const OPENAI = /* @__PURE__ */ addressOf("(?:\\w+\\.)?api\\.openai\\.com", "openai");
const AZURE = /* @__PURE__ */ addressOf("[\\w-]+\\.openai\\.azure\\.com", "azure-openai");
const OPENROUTER = /* @__PURE__ */ addressOf("(?:\\w+\\.)?openrouter\\.ai", "openrouter");
const CLOUDFLARE = /* @__PURE__ */ addressOf("api\\.cloudflare\\.com", "(?:workers-ai|compat)");
const MISTRAL = /* @__PURE__ */ addressOf("\\w+\\.mistral\\.ai", "mistral");

export function cacheAt(url: string, model: string): ProviderOptions["cache"] {
  if (isOpenAI(url)) return "key";
  if (OPENROUTER.test(url) && /^~?anthropic\//.test(model)) return "marks";
  return CLOUDFLARE.test(url) && /^(?:workers-ai\/)?@/.test(model) && "affinity";
}

export function isOpenAI(url: string): boolean {
  return OPENAI.test(url);
}

/** Mistral refuses `stream_options`, and reports usage without it. */
export function takesStreamOptions(url: string): boolean {
  return !MISTRAL.test(url);
}

export function takesImageDetail(url: string): boolean {
  return isOpenAI(url) || AZURE.test(url);
}
