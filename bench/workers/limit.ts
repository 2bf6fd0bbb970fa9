import { DurableObject } from "cloudflare:workers";
import type { Settings } from "./shared.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
}

/** The least that an object between client and provider can do: no parsing, no history, no storage. */
export class Chat extends DurableObject<Env> {
  override async fetch(request: Request): Promise<Response> {
    return fetch(`${this.env.PROVIDER_URL}/chat/completions`, { method: "POST", body: await request.arrayBuffer() });
  }
}

export default {
  fetch: (request: Request, env: Env): Promise<Response> => env.CHAT.getByName(request.url).fetch(request),
};
