// A worker whose objects can be metered, inspected and reset. The start of a conversation's id chooses its agent.
import { Agent, chatCompletionsModel, store, type ToolContext, TurnlogError, tool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { type ConversationInfo, ConversationObject, conversation, createApp, tokenAuth } from "turnlog/worker";
import * as z from "zod";
import { attach } from "../../../src/agent/agent.ts";
import { FEATURES } from "../../../src/features/index.ts";
import { SqliteJournal } from "../../../src/hosts/cloudflare/object/sqlite-journal.ts";
import { execute } from "../../../src/kernel/commands/dispatch.ts";
import { Conversation as Awake } from "../../../src/kernel/conversation.ts";

interface Env {
  CONVERSATION: DurableObjectNamespace<Conversation>;
  WITHOUT_SQLITE: DurableObjectNamespace;
  PROVIDER: string;
  API_KEY: string;
  WORLD: string;
}

const OWNER = "owner";
const UNUSED = { read: 0, written: 0, rearmed: 0, agents: 0 };
const notes = store<string[]>({ name: "notes", initial: [], public: true });
const secret = store({ name: "secret", initial: "" });
const broken = new Set<string>();
let shared: Agent | undefined;

/** The timers of the whole isolate that have neither fired nor been cleared, with their delays. */
const timers = new Map<unknown, number>();
for (const kind of ["Timeout", "Interval"] as const) {
  const [set, clear] = [globalThis[`set${kind}`], globalThis[`clear${kind}`]];
  Object.assign(globalThis, {
    [`set${kind}`](callback: (...args: unknown[]) => void, delayMs: number, ...args: unknown[]) {
      const id = set(() => {
        if (kind === "Timeout") timers.delete(id);
        callback(...args);
      }, delayMs);
      timers.set(id, delayMs);
      return id;
    },
    [`clear${kind}`](id: number) {
      timers.delete(id);
      clear(id);
    },
  });
}

/** Every tool, and some hooks, call the test, which sees them run and decides when they return. */
function remoteAgent(env: Env, id: string) {
  const tell = async (name: string, fields: object) => {
    const response = await fetch(env.WORLD, { method: "POST", body: JSON.stringify({ id, name, ...fields }) });
    if (!response.ok) throw new Error(`${name} was refused`);
    return response.json<string>();
  };
  const calling = (name: string, options = {}) =>
    tool({
      name,
      description: name,
      handler: (params, { toolCallId }) => tell(name, { params, toolCallId }),
      ...options,
    });
  const keeping = (name: string, keep: (text: string, context: ToolContext) => unknown) =>
    tool({ name, description: name, handler: async (_, context) => keep(await tell(name, {}), context) ?? "kept" });

  const agent = new Agent({
    name: "probe",
    model: chatCompletionsModel({ model: id, baseURL: env.PROVIDER, apiKey: env.API_KEY, contextWindow: 1_000_000 }),
    stores: [notes, secret],
    limits: { turnEndRetryMs: id.startsWith("patient") ? 3_600_000 : 50, maxTurnEndAttempts: 3 },
    tools: [
      calling("charge"),
      calling("look", { readOnly: true }),
      calling("upsert", { idempotent: true }),
      calling("refund", { needsApproval: true }),
      // `sweep` makes 200 read-only calls and `spread` makes them together. `order` reads, charges and refunds.
      ...(id.startsWith("nesting")
        ? [
            calling("sweep", {
              readOnly: true,
              async handler(_: unknown, { call }: ToolContext) {
                for (let index = 0; index < 200; index++) await call("look", { index });
              },
            }),
            calling("spread", {
              readOnly: true,
              handler: (_: unknown, { call }: ToolContext) =>
                Promise.all(Array.from({ length: 200 }, (_, index) => call("look", { index }))),
            }),
            calling("order", {
              idempotent: true,
              handler: async (_: unknown, { call }: ToolContext) => [
                await call("look"),
                await call("charge"),
                ...(await Promise.all([1, 2].map((item) => call("refund", { item }).catch(({ code }) => code)))),
              ],
            }),
          ]
        : []),
      keeping("note", (text, context) => context.getStore(notes).update((all) => [...all, text])),
      keeping("hide", (text, context) => context.getStore(secret).set(text)),
      tool({
        name: "remind",
        description: "remind",
        schema: z.object({ at: z.number() }),
        handler: ({ at }, context) => context.schedule({ content: "reminder", at }),
      }),
    ],
  });
  if (/^(reporting|patient)/.test(id)) agent.onTurnEnd(({ result }) => tell("turnEnd", { params: result }));
  if (id.startsWith("hooked")) {
    for (const hook of ["aiMessage", "before:toolCall", "toolCall", "after:toolCall", "after:step"] as const) {
      agent.on(hook, async () => void (await tell(hook, {})));
    }
  }
  return agent;
}

/** Needs no network, so it fills a log quickly. */
function localAgent() {
  const model = scriptedModel(
    ({ messages }) => {
      model.requests.length = 0;
      const said = messages.at(-1)?.content;
      if (said === "hang") return new Promise(() => {});
      return said === "dump" ? { toolCalls: [{ name: "dump" }] } : "Noted.";
    },
    { contextWindow: 2_000 },
  );
  const dump = tool({ name: "dump", description: "5 MB", handler: () => "x".repeat(5e6), render: () => "Dumped." });
  return new Agent({ model, tools: [dump] });
}

export class Conversation extends ConversationObject<Env> {
  #used = { ...UNUSED };
  #cursor: SqlStorageCursor<Record<string, SqlStorageValue>> | undefined;
  readonly #exec = this.ctx.storage.sql.exec.bind(this.ctx.storage.sql);
  readonly #setAlarm = this.ctx.storage.setAlarm.bind(this.ctx.storage);

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    const { storage } = ctx;
    const exec = (query: string, ...bindings: unknown[]) => {
      // A cursor has the figures of its last statement only.
      for (const statement of query.split(";")) {
        this.#tally();
        this.#cursor = this.#exec(statement, ...bindings);
      }
      return this.#cursor;
    };
    Object.assign(storage.sql, { exec });
    for (const name of ["setAlarm", "deleteAlarm", "put", "delete"] as const) {
      const original = storage[name].bind(storage) as (...args: unknown[]) => unknown;
      const counted = (...args: unknown[]) => {
        this.#used.written++;
        return original(...args);
      };
      Object.assign(storage, { [name]: counted });
    }
  }

  createAgent({ conversationId: id }: ConversationInfo) {
    this.#used.agents++;
    if (broken.has(id)) throw new Error("the settings could not be loaded");
    if (id.startsWith("shared")) {
      shared ??= localAgent();
      return shared;
    }
    return id.startsWith("local") ? localAgent() : remoteAgent(this.env, id);
  }

  override async alarm() {
    const { written } = this.#used;
    await super.alarm();
    this.#used.rearmed += Math.min(1, Math.max(0, this.#used.written - written));
  }

  /** Rows, and calls of `createAgent`, since this was last asked or the object was made. */
  used() {
    this.#tally();
    const used = this.#used;
    this.#used = { ...UNUSED };
    return used;
  }

  timers() {
    return [...timers.values()];
  }

  alarmAt() {
    return this.ctx.storage.getAlarm();
  }

  /** Brings the alarm forward to now, if one is set. */
  async ring() {
    if ((await this.alarmAt()) !== null) await this.#setAlarm(Date.now());
  }

  sql(query: string, ...bindings: unknown[]) {
    return this.#exec(query, ...bindings).toArray();
  }

  reset() {
    this.ctx.abort("Reset by the test.");
  }

  /** Runs turns with the real conversation and journal, without waiting for the disk between them. */
  async fill(content: string, turns: number) {
    const awake: Awake = new Awake(
      {
        owner: OWNER,
        conversationId: "filled",
        journal: Object.assign(new SqliteJournal(this.ctx.storage), { sync: async () => {} }),
        loadAgent: () => attach(localAgent(), awake),
        committed() {},
        waitUntil() {},
        erase: async () => {},
      },
      FEATURES,
    );
    for (let index = 0; index < turns; index++) {
      const receipt = await execute(awake, "send", { content, id: `turn-${index}` }, undefined);
      await execute(awake, "result", receipt, undefined);
    }
    await awake.log.commit();
  }

  #tally() {
    this.#used.read += this.#cursor?.rowsRead ?? 0;
    this.#used.written += this.#cursor?.rowsWritten ?? 0;
    this.#cursor = undefined;
  }
}

export class WithoutSqlite extends ConversationObject {
  createAgent = localAgent;
}

/** Each stub has the next of `faults` for good. With `lost`, the call arrives and its answer does not. */
function faulty(binding: Env["CONVERSATION"], faults: string[]) {
  return {
    getByName(name: string) {
      const fault = faults.shift();
      if (!fault) return binding.getByName(name);
      return {
        async fetch(url: string, init?: RequestInit) {
          if (fault === "lost") await (await binding.getByName(name).fetch(url, init)).text();
          const flags = { retryable: fault !== "fatal", overloaded: fault === "overloaded" };
          throw Object.assign(new Error(`stub fault: ${fault}`), flags);
        },
      };
    },
  };
}

const auth = tokenAuth<Env>(() => "token", { owner: OWNER });
const app = createApp<Env>({ binding: (env) => env.CONVERSATION, auth });

app.route("/missing", createApp({ binding: () => undefined as never, auth }));
app.route("/without-sqlite", createApp<Env>({ binding: (env) => env.WITHOUT_SQLITE, auth }));
app.get("/without-auth", (c) => c.json(createApp<Env>({ binding: (env) => env.CONVERSATION } as never).routes));
app.get("/by-hand", (c) =>
  c.env.CONVERSATION.getByName("by-hand").fetch("http://object/", { method: "POST", body: "{}" }),
);

app.all("/faulty/:faults/*", async (c) => {
  const faults = c.req.param("faults").split(",");
  const inner = createApp<Env>({ binding: (env) => faulty(env.CONVERSATION, faults), auth });
  const request = new Request(c.req.url.replace(/\/faulty\/[^/]+/, ""), c.req.raw);
  return inner.fetch(request, c.env);
});

app.post("/probe/:id/:method", async (c) => {
  const { id, method } = c.req.param();
  if (method === "breakAgent") return c.json(broken.add(id).size);
  if (method === "mendAgent") return c.json(broken.delete(id));
  const stub = c.env.CONVERSATION.getByName(JSON.stringify([OWNER, id]));
  const called = Reflect.get(stub, method)(...(await c.req.json()));
  return c.json((await (method === "reset" ? called.catch(() => {}) : called)) ?? null);
});

app.post("/verb/:id/:verb", async (c) => {
  const { args, user } = await c.req.json();
  try {
    const owned = conversation(c.env.CONVERSATION, { owner: OWNER, id: c.req.param("id") });
    const handle = user ? owned.as(user) : owned;
    return c.json((await Reflect.get(handle, c.req.param("verb")).apply(handle, args)) ?? null);
  } catch (error) {
    if (!(error instanceof TurnlogError)) throw error;
    return c.json({ thrown: error.code, message: error.message });
  }
});

export default app;
