import { afterAll, beforeAll, beforeEach, vi } from "vitest";
import { chatAt } from "../support/http.ts";
import { type Provider, type ProviderReply, startProvider } from "../support/provider.ts";
import { startWorker } from "../support/workerd.ts";

export const headers = { authorization: "Bearer token", "x-user-id": "user" };

type Step = (reply: ProviderReply) => void;

export const say =
  (text: string, reasoning?: string): Step =>
  (reply) => {
    if (reasoning) reply.reasoning(reasoning);
    for (const word of text.split(/(?<= )/)) reply.text(word);
    reply.finish();
  };

export const call =
  (...calls: (string | [string, unknown])[]): Step =>
  (reply) => {
    for (const one of calls) reply.toolCall(...(typeof one === "string" ? ([one] as const) : one));
    reply.finish();
  };

export const until = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 30_000, interval: 10 });

/** One worker and one provider for the file. Each test scripts the provider's next replies. */
export function useServer(entry = "test/protocols/worker.ts") {
  let provider: Provider;
  let worker: Awaited<ReturnType<typeof startWorker>>;
  let steps: Step[] = [];
  beforeAll(async () => {
    provider = await startProvider((_, reply) => (steps.shift() ?? ((unscripted) => unscripted.fail(400)))(reply));
    worker = await startWorker({
      entry,
      objects: { CONVERSATION: "Conversation", INDEX: "ConversationIndex" },
      vars: { BASE_URL: provider.baseURL },
      miniflare: { name: "protocols" },
    });
  });
  beforeEach(() => {
    steps = [];
    provider.requests.length = 0;
  });
  afterAll(async () => {
    await worker.close();
    await provider.close();
  });
  const url = (path = "") => `${worker.url}/api/acme${path}`;
  return {
    url,
    origin: () => worker.url,
    restart: () => worker.restart(),
    logs: () => worker.logs,
    /** It waits for the object's open requests, so it would hang on a stream that the object still serves. */
    evict: (id: string) =>
      worker.miniflare.unsafeEvictDurableObject("protocols", "Conversation", {
        name: JSON.stringify(["user", id]),
        webSockets: "hibernate",
      }),
    requests: () => provider.requests,
    /** What the model last read, without the instructions. */
    read: () =>
      provider.requests
        .at(-1)
        ?.body.messages.slice(1)
        .map(({ role, content }) => [role, content]),
    script: (...next: Step[]) => void steps.push(...next),
    /** In place of what is left of the script. */
    reset: (...next: Step[]) => void steps.splice(0, Infinity, ...next),
    /** Scripts a reply that the test writes itself. */
    hold: () => new Promise<ProviderReply>((resolve) => steps.push(resolve)),
    native: (id: string) => chatAt(url(), headers, id),
    get: (path: string, extra = {}) => fetch(url(path), { headers: { ...headers, ...extra } }),
    post: (path: string, body: unknown, extra = {}) =>
      fetch(url(path), {
        method: "POST",
        headers: { ...headers, "content-type": "application/json", ...extra },
        body: JSON.stringify(body),
      }),
  };
}
