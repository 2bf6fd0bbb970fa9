import { ModelError } from "../error.ts";
import type { ProviderOptions } from "./options.ts";

const OPENAI_BASE_URL = "https://api.openai.com/v1";
const API_PATH = /\/*(?:\/chat\/completions|\/responses)?\/*$/;
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const HEADER_VALUE = /^[\t\x20-\x7e\x80-\xff]*$/;

/** Where one request goes, and with what credentials. */
export interface Endpoint {
  url: string;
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
  const baseURL = options.baseURL?.trim();
  const url = parseAddress(baseURL || OPENAI_BASE_URL);
  const address = url.origin + url.pathname.replace(API_PATH, "") + path;
  const given = new Map<string, string>();
  const secrets = url.search ? [...url.searchParams.values()] : [];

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

  for (const value of given.values()) secrets.push(value.replace(/^(?:Bearer|Basic)\s+/i, ""));
  return {
    url: address + url.search,
    headers: { accept: "text/event-stream", "content-type": "application/json", ...Object.fromEntries(given) },
    origin: `${options.model.trim()} at ${address}`,
    secrets,
  };
}

function parseAddress(address: string): URL {
  if (/^https?:\/\//i.test(address) && URL.canParse(address)) return new URL(address);
  throw misconfigured("provider_rejected", "The model's `baseURL` must be an address that starts with http(s)://.");
}

function misconfigured(code: "provider_auth" | "provider_rejected", message: string): ModelError {
  return new ModelError(code, message, { refused: true });
}
