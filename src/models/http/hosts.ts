// What is known of a server from its address. Some refuse any field that they do not know.

/** Matches a provider's own hosts, and its path on Cloudflare's AI Gateway. */
function addressOf(hosts: string, gatewayPath: string): RegExp {
  return new RegExp(`^https://(?:${hosts}|gateway\\.ai\\.cloudflare\\.com/v1/[^/]+/[^/]+/${gatewayPath})/`);
}

const OPENAI = /* @__PURE__ */ addressOf("(?:\\w+\\.)?api\\.openai\\.com", "openai");
const AZURE = /* @__PURE__ */ addressOf("[\\w-]+\\.openai\\.azure\\.com", "azure-openai");

export function isOpenAI(url: string): boolean {
  return OPENAI.test(url);
}

export function takesImageDetail(url: string): boolean {
  return isOpenAI(url) || AZURE.test(url);
}
