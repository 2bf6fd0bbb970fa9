import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { vi } from "vitest";
import { chatAt } from "../../support/http.ts";
import {
  type ProviderHandler,
  type ProviderReply,
  type ProviderRequest,
  startProvider,
} from "../../support/provider.ts";
import { startWorker, type WorkerOptions } from "../../support/workerd.ts";

export const API_KEY = "sk-test-4f9a1c77e2b84d06a5c3";
export const AUTH = { authorization: "Bearer token" };
export const HOUR_MS = 3_600_000;

/** A tool's handler or a hook, seen from outside the worker. */
export interface Effect {
  name: string;
  params?: Record<string, unknown>;
  toolCallId?: string;
}

export interface Script {
  /** The start of the conversation's id, by which the worker chooses its agent. */
  kind?: string;
  /** The whole id, in place of one that is made from `kind`. */
  id?: string;
  /** `index` counts this conversation's requests. Default: "Done." */
  model?: ProviderHandler;
  /** Gives what the tool returns. */
  effect?: (effect: Effect, index: number) => unknown;
}

export const never = () => new Promise<never>(() => {});
export const until = <T>(check: () => T | Promise<T>) => vi.waitUntil(check, { timeout: 40_000, interval: 10 });

export function say(reply: ProviderReply, text = "Done.") {
  reply.text(text);
  reply.finish();
}

/** A model that answers the message "use a b" by calling the tools a and b, and anything else with "Done." */
export function usesTools({ body }: ProviderRequest, reply: ProviderReply) {
  const [word, ...names] = `${body.messages.at(-1)?.content}`.split(" ");
  if (word !== "use") return say(reply);
  for (const name of names) reply.toolCall(name);
  reply.finish();
}

/** What stands outside the worker: the provider, and the server that the tools call. */
export async function startOutside() {
  const scripts = new Map<string, Script & { requests: ProviderRequest[]; effects: Effect[] }>();
  const provider = await startProvider((request, reply) => {
    const { model = usesTools, requests = [] } = scripts.get(request.body.model) ?? {};
    return model({ ...request, index: requests.push(request) - 1 }, reply);
  });
  const world = createServer(async (request, response) => {
    try {
      const { id, ...effect } = (await json(request)) as Effect & { id: string };
      const script = scripts.get(id);
      const index = (script?.effects.push(effect) ?? 0) - 1;
      response.end(JSON.stringify((await script?.effect?.(effect, index)) ?? "ok"));
    } catch {
      response.writeHead(500).end();
    }
  });
  await once(world.listen(0, "127.0.0.1"), "listening");
  const WORLD = `http://127.0.0.1:${(world.address() as AddressInfo).port}`;

  return {
    provider,
    workerOptions: {
      entry: "test/worker/object/probe-worker.ts",
      vars: { PROVIDER: provider.baseURL, WORLD, API_KEY },
      miniflare: {
        durableObjects: {
          CONVERSATION: { className: "Conversation", useSQLite: true },
          WITHOUT_SQLITE: { className: "WithoutSqlite", useSQLite: false },
        },
      },
    } satisfies WorkerOptions,

    /** A new conversation of the worker at `url`. Its probes do not wake the log, so they count as no client. */
    open(url: string, script: Script = {}) {
      const id = script.id ?? `${script.kind ?? "plain"}-${crypto.randomUUID()}`;
      const seen = { requests: [] as ProviderRequest[], effects: [] as Effect[] };
      scripts.set(id, { ...script, ...seen });
      const post = async (path: string, body: unknown) => {
        const response = await fetch(`${url}${path}`, { method: "POST", body: JSON.stringify(body) });
        if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
        return JSON.parse(await response.text());
      };
      const probe = (method: string, ...args: unknown[]) => post(`/probe/${id}/${method}`, args);
      return {
        ...chatAt(url, AUTH, id),
        ...seen,
        probe,
        /** Calls a verb of `conversation()` in the worker. */
        verb: (verb: string, ...args: unknown[]) => post(`/verb/${id}/${verb}`, { args }),
        verbAs: (user: object, verb: string, ...args: unknown[]) => post(`/verb/${id}/${verb}`, { args, user }),
        /** Resets the object, and lets its alarm ring without the wait. */
        async crash() {
          await probe("reset");
          await probe("ring");
        },
        tables: () => probe("sql", "SELECT name FROM sqlite_master WHERE name LIKE 'turnlog%'"),
      };
    },
    async close() {
      world.closeAllConnections();
      world.close();
      await provider.close();
    },
  };
}

export async function startHarness() {
  const outside = await startOutside();
  const worker = await startWorker(outside.workerOptions);
  return {
    worker,
    provider: outside.provider,
    open: (script?: Script) => outside.open(worker.url, script),
    /** The worker's structured log lines that mention `text`. */
    reports: (text: string) =>
      worker.logs.filter((line) => line.startsWith("{") && line.includes(text)).map((line) => JSON.parse(line)),
    async close() {
      await worker.close();
      await outside.close();
    },
  };
}

export type Harness = Awaited<ReturnType<typeof startHarness>>;
export type Chat = ReturnType<Harness["open"]>;
