import { afterAll, beforeAll, expect, vi } from "vitest";
import { chatAt } from "../../support/http.ts";
import { type ProviderReply, type ProviderRequest, startProvider } from "../../support/provider.ts";
import { startWorker } from "../../support/workerd.ts";

export const ADMIN = { id: "owner", admin: true };
export const JSON_TYPE = { "content-type": "application/json" };

export const as = (user: object) => ({ "x-test-user": JSON.stringify(user) });
export const eventually = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 30_000, interval: 10 });

/** Every route, with a body that it accepts and whether it passes `limit`. */
export const ROUTES: [method: string, path: string, body: unknown, isLimited: boolean][] = [
  ["POST", "/chat", { content: "Hi" }, true],
  ["POST", "/chat/:id", { content: "Hi" }, true],
  ["POST", "/chat/:id", { content: "Hi", at: "2100-01-01T00:00:00Z" }, true],
  ["POST", "/chat/:id/step", {}, true],
  ["POST", "/chat/:id/regenerate", {}, true],
  ["POST", "/chat/:id/calls/some-call", { approved: true }, true],
  ["POST", "/chat/:id/calls", { answers: { "some-call": { approved: true } } }, true],
  ["POST", "/chat/:id/events", { type: "UserMessage", content: "Hi" }, true],
  ["POST", "/chat/:id/events", { type: "Diagnostics", content: "Hi" }, true],
  ["POST", "/chat/:id/events", { type: "Cancelled" }, false],
  ["POST", "/chat/:id/files", "A file", true],
  ["GET", "/chat/:id/files/some-file", undefined, false],
  ["POST", "/chat/:id/cancel", {}, false],
  ["GET", "/chat/:id", undefined, false],
  ["GET", "/chat/:id/events", undefined, false],
  ["GET", "/chat/:id/stores/cart", undefined, false],
  ["PUT", "/chat/:id/stores/cart", ["pear"], true],
  ["GET", "/chat", undefined, false],
  ["GET", "/chat-user", undefined, false],
  ["PATCH", "/chat/:id", { title: "Renamed" }, true],
  ["PUT", "/chat/:id/title", { title: "Titled" }, true],
  ["POST", "/chat/:id/messages", { messages: [{ role: "user", content: "Hi" }] }, true],
  ["POST", "/chat/:id/pause", {}, false],
  ["POST", "/chat/:id/resume", {}, true],
  ["POST", "/chat/:id/fork", {}, true],
  ["POST", "/chat/:id/redact", { text: "Confidential" }, true],
  ["GET", "/chat/:id/export", undefined, true],
  ["GET", "/export", undefined, true],
  ["GET", "/chat/:id/requests/1?private=1", undefined, false],
  ["DELETE", "/chat/:id", undefined, false],
  ["DELETE", "/chat", undefined, false],
];

/** Checks a refusal's status, its shape and, if given, a word of its message. */
export async function expectRefusal(pending: Response | Promise<Response>, status: number, word = "") {
  const response = await pending;
  expect(response.status).toBe(status);
  expect(await response.json()).toEqual({
    error: { code: expect.any(String), message: expect.stringContaining(word) },
  });
}

export const textsOf = ({ messages }) => messages.map(({ content }) => content);

export function say(reply: ProviderReply, text: string) {
  reply.text(text);
  reply.finish();
}

export function callTools(reply: ProviderReply, ...names: string[]) {
  for (const name of names) reply.toolCall(name, { n: 1 });
  reply.finish();
}

/** One provider and one workerd for a test file. */
export function useServer(vars = () => ({})) {
  const held = new Map<string, { model: ProviderReply[]; tool: ProviderReply[] }>();
  const kindOf = ({ url }: ProviderRequest) => (url.endsWith("/tool") ? "tool" : "model");
  let provider: Awaited<ReturnType<typeof startProvider>>;
  let worker: Awaited<ReturnType<typeof startWorker>>;

  beforeAll(async () => {
    provider = await startProvider((request, reply) => {
      const queues = held.get(request.body.model);
      if (queues) queues[kindOf(request)].push(reply);
      else say(reply, `Re: ${request.body.messages.at(-1)?.content}`.slice(0, 100));
    });
    worker = await startWorker({
      entry: "test/worker/http/worker.ts",
      objects: { CONVERSATION: "Conversation", SMALL: "Small", INDEX: "Index" },
      vars: { PROVIDER: provider.baseURL, ...vars() },
      miniflare: { name: "http" },
    });
  });
  afterAll(async () => {
    await worker?.close();
    await provider.close();
    expect(provider.requests.flatMap(({ rejected }) => rejected ?? [])).toEqual([]);
  });

  /** A conversation whose model echoes the last message. */
  function chat({ app = "main", user = ADMIN as object, id = crypto.randomUUID() as string } = {}) {
    const seen = (kind: string) => provider.requests.filter((r) => r.body.model === id && kindOf(r) === kind);
    return {
      ...chatAt(`${worker.url}/${app}`, as(user), id),
      url: `${worker.url}/${app}/chat/${id}`,
      modelRequests: () => seen("model"),
      toolRuns: () => seen("tool"),
      counts: async () => (await fetch(`${worker.url}/counts/${id}`)).json(),
    };
  }

  /** A conversation whose model and tools wait for the test, until `release` makes the model echo. */
  function scripted(options?: Parameters<typeof chat>[0]) {
    const base = chat(options);
    const queues = { model: [], tool: [] };
    held.set(base.id, queues);
    const next = (queue: ProviderReply[]) => eventually(() => queue.shift() ?? expect.fail("No request has come."));
    return {
      ...base,
      model: () => next(queues.model),
      tool: () => next(queues.tool),
      release: () => held.delete(base.id),
      async finishTool(result = "done") {
        const run = await next(queues.tool);
        run.raw(result);
        run.end();
      },
    };
  }

  return {
    chat,
    scripted,
    get worker() {
      return worker;
    },
    /** A request to any path of the worker. */
    send: (method: string, path: string, headers: Record<string, string> = {}, body?: unknown) =>
      fetch(worker.url + path, {
        method,
        headers: { ...(body !== undefined && JSON_TYPE), ...headers },
        body: body === undefined ? undefined : JSON.stringify(body),
      }),
  };
}
