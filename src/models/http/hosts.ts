// What is known of a server from its address. Some refuse any field that they do not know.
import type { ProviderOptions } from "./connection.ts";

/** Matches a provider's own hosts, and its path on Cloudflare's AI Gateway. */
function addressOf(hosts: string, gatewayPath: string): RegExp {
  return new RegExp(`^https://(?:${hosts}|gateway\\.ai\\.cloudflare\\.com/v1/[^/]+/[^/]+/${gatewayPath})/`);
}

const OPENAI = /* @__PURE__ */ addressOf("(?:\\w+\\.)?api\\.openai\\.com", "openai");
const AZURE = /* @__PURE__ */ addressOf("[\\w-]+\\.openai\\.azure\\.com", "azure-openai");
const OPENROUTER = /* @__PURE__ */ addressOf("(?:\\w+\\.)?openrouter\\.ai", "openrouter");
const CLOUDFLARE = /* @__PURE__ */ addressOf("api\\.cloudflare\\.com", "(?:workers-ai|compat)");

export function cacheAt(url: string, model: string): ProviderOptions["cache"] {
  if (isOpenAI(url)) return "key";
  if (OPENROUTER.test(url) && /^~?anthropic\//.test(model)) return "marks";
  return CLOUDFLARE.test(url) && /^(?:workers-ai\/)?@/.test(model) && "affinity";
}

export function isOpenAI(url: string): boolean {
  return OPENAI.test(url);
}

export function takesImageDetail(url: string): boolean {
  return isOpenAI(url) || AZURE.test(url);
}
