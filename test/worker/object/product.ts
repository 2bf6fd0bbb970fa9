// What the tests of product-worker.ts share.
import { afterAll, afterEach, beforeAll } from "vitest";
import { chatAt } from "../../support/http.ts";
import type { ProviderReply, ProviderRequest } from "../../support/provider.ts";
import { startWorker, type WorkerOptions } from "../../support/workerd.ts";
import { AUTH, type Script, say, startOutside } from "./harness.ts";

/** Answers "use a b" by calling a and b. A sub-agent's task is what follows a colon, as in "use ask:use_job". */
export function obeys({ body }: ProviderRequest, reply: ProviderReply) {
  const [word, ...calls] = `${body.messages.at(-1)?.content}`.split(" ");
  if (word !== "use") return say(reply);
  for (const [name = "", task] of calls.map((call) => call.split(":")))
    reply.toolCall(name, task ? { task: task.replace("_", " ") } : {});
  reply.finish();
}

/** Starts the worker for a file's tests, with `startWorker` or `startKillable`. */
export function useProduct<
  Worker extends { url: string; close(): Promise<void> } = Awaited<ReturnType<typeof startWorker>>,
>(start: (options: WorkerOptions) => Promise<Worker> = startWorker as never) {
  let outside: Awaited<ReturnType<typeof startOutside>>;
  let worker: Worker;
  const post = async (path: string, body: unknown = []) => {
    const response = await fetch(worker.url + path, { method: "POST", body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return JSON.parse(await response.text());
  };
  beforeAll(async () => {
    outside = await startOutside();
    worker = await start({
      entry: "test/worker/object/product-worker.ts",
      vars: outside.workerOptions.vars,
      objects: { CONVERSATION: "Conversation", INDEX: "Index", LEDGER: "Ledger" },
      miniflare: { name: "product", r2Buckets: ["FILES"] },
    });
  });
  afterEach(async () => {
    await post("/faults", { index: "", ledger: "", bucket: "" });
    await post("/clock", 0);
  });
  afterAll(async () => {
    await worker.close();
    await outside.close();
  });
  const get = async (path: string) => JSON.parse(await (await fetch(worker.url + path, { headers: AUTH })).text());
  return {
    get worker() {
      return worker;
    },
    post,
    get,
    open: (kind = "plain", script: Script = {}) => outside.open(worker.url, { model: obeys, ...script, kind }),
    at: (id: string) => chatAt(worker.url, AUTH, id),
    object: (binding: string, name: string, method: string, ...args: unknown[]) =>
      post(`/object/${binding}/${encodeURIComponent(name)}/${method}`, args),
    entry: async (id: string) => (await get(`/chat?id=${id}`)).conversations[0],
    /** Whether an object has neither a table nor an alarm. */
    async isEmpty(id: string) {
      const tables = await post(`/probe/${id}/sql`, ["SELECT name FROM sqlite_master WHERE name NOT GLOB '_*'"]);
      return tables.length === 0 && (await post(`/probe/${id}/alarmAt`)) === null;
    },
  };
}
