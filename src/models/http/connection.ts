// Resolves a request's URL and credentials, and records what the servers at well-known URLs accept.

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

/** The options that `chatCompletionsModel` and `responsesModel` share. */
export interface ProviderOptions extends CommonOptions {
  /** The provider's name for the model. */
  model: string;
  /** The API's URL, such as `https://openrouter.ai/api/v1`. If it is unset or blank, requests go to OpenAI. */
  baseURL?: string | undefined;
  /** Sent as a bearer token. If it is unset or blank, no key is sent. Environment variables are never read. */
  apiKey?: string | undefined;
  /** Headers for every request. Like the key, their values are removed from errors. */
  headers?: Record<string, string | undefined>;
  /** Replaces the global `fetch`. The request's body is a string, or a stream if it contains stored files. */
  fetch?: Fetch;
  /** Your own `OpenAI` or `AzureOpenAI`, in place of `baseURL`, `apiKey` and `fetch`. Its own retries are turned off. */
  client?: OpenAIClient;
  /** Set it to `false` to neither store the provider's reasoning state nor send it back. */
  providerState?: boolean;
  /**
   * How a conversation's requests use the provider's prompt cache: Anthropic's `marks` (Chat Completions only),
   * OpenAI's `key`, or Workers AI's `affinity` header. Default: the one that the URL is known to accept, if any.
   */
  cache?: "marks" | "key" | "affinity" | false;
}

const OPENAI_BASE_URL = "https://api.openai.com/v1";
const API_PATH = /\/*(?:\/chat\/completions|\/responses)?\/*$/;
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const HEADER_VALUE = /^[\t\x20-\x7e\x80-\xff]*$/;

/** The URL and credentials of one request. */
export interface Endpoint {
  url: string;
  /** The API's path, which `url` ends in. */
  path: string;
  headers: Record<string, string>;
  /** Identifies the model and its URL, without credentials. Reasoning state is sent back only to the same origin. */
  origin: string;
  /** Values that may be credentials, and must be removed from errors. */
  secrets: string[];
}

/** Resolves the URL and the key, and tolerates common mistakes in pasting them. Its errors never quote either one. */
export function resolveEndpoint(
  options: ProviderOptions,
  path: string,
  moreHeaders: Record<string, string> | undefined,
): Endpoint {
  const baseURL = (options.client ?? options).baseURL?.trim();
  const { base, search, searchValues, login } = parseAddress(baseURL || OPENAI_BASE_URL);
  const address = base + path;
  const given = new Map<string, string>();
  const secrets = [...searchValues];

  if (login) {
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
    url: address + search,
    path,
    headers: { ...HEADERS, ...Object.fromEntries(given) },
    origin: `${options.model.trim()} at ${address}`,
    secrets: [...secrets, ...given.values()],
  };
}

interface Address {
  text: string;
  /** The URL up to the API's own path. */
  base: string;
  search: string;
  searchValues: readonly string[];
  /** The user name and the password, if the URL has either. */
  login: readonly string[] | undefined;
}

/** Parsing a URL is costly on workerd, and nearly every request has the same one. */
let lastAddress: Address | undefined;

function parseAddress(text: string): Address {
  if (lastAddress?.text === text) return lastAddress;
  if (!/^https?:\/\//i.test(text) || !URL.canParse(text))
    throw misconfigured("provider_rejected", "The model's `baseURL` must be an address that starts with http(s)://.");
  const { origin, pathname, search, searchParams, username, password } = new URL(text);
  // `unescape` returns one character per byte, which is what `btoa` expects.
  const login = username || password ? [unescape(username), unescape(password)] : undefined;
  const base = origin + pathname.replace(API_PATH, "");
  lastAddress = { text, base, search, searchValues: [...searchParams.values()], login };
  return lastAddress;
}

function misconfigured(code: "provider_auth" | "provider_rejected", message: string): ModelError {
  return new ModelError(code, message, { refused: true, misconfigured: true });
}

// Some servers reject any unknown field, so certain fields are sent only to URLs that are known to accept them.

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
