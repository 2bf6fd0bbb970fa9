// The probed worker with all that is optional: an index, a bucket, sub-agents, jobs and a ledger.
// Words in a conversation's id turn things on. A sub-agent's `agent` is its parent's id, so the two share a script.
import { Agent, agentTool, chatCompletionsModel, store, titleWith, tool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import {
  ConversationIndex,
  type ConversationInfo,
  conversation,
  createApp,
  readSpend,
  SpendLedger,
  spendCap,
  tokenAuth,
} from "turnlog/worker";
import probes, { Conversation as Probed } from "./probe-worker.ts";

const faults = { index: "", ledger: "", bucket: "" };
/** If `faults.download` is set, it counts the files that are still given out. The next request for one hangs. */
const isHeld = async (request) =>
  "download" in faults &&
  request.method === "POST" &&
  (await request.clone().json()).op === "file" &&
  (faults.download === 0 || --faults.download === 0);
/** The isolate's requests to the model and writes to a log, in order. */
const timeline: string[] = [];
const realFetch = fetch;
globalThis.fetch = (input, init) => {
  if (`${input}`.endsWith("/completions")) timeline.push("model");
  return realFetch(input, init);
};
let aheadMs = 0;
const realNow = Date.now;
globalThis.Date = class extends Date {
  constructor(...args: []) {
    super(...(args.length > 0 ? args : [Date.now()]));
  }
  static now() {
    return realNow() + aheadMs;
  }
};

async function suffer(part: keyof typeof faults) {
  while (faults[part] === "slow") await scheduler.wait(10);
  if (faults[part] === "down") throw new Error(`The ${part} is down.`);
}

export class Index extends ConversationIndex {
  async add(id, title) {
    await suffer("index");
    super.add(id, title);
  }

  async remove(id) {
    await suffer("index");
    await super.remove(id);
  }

  sql(query, ...bindings) {
    return this.ctx.storage.sql.exec(query, ...bindings).toArray();
  }

  rowsOfUpdate(id, change) {
    const { sql } = this.ctx.storage;
    const exec = sql.exec;
    const cursors = [];
    sql.exec = (...args) => cursors[cursors.push(exec.apply(sql, args)) - 1];
    this.update(id, change);
    sql.exec = exec;
    return cursors.reduce((sum, { rowsWritten }) => sum + rowsWritten, 0);
  }
}

export class Ledger extends SpendLedger {
  async reserve(reservation) {
    await suffer("ledger");
    return super.reserve(reservation);
  }

  async sweep() {
    await this.alarm();
    const tables = this.ctx.storage.sql.exec("SELECT name FROM sqlite_master WHERE name NOT GLOB '_*'").toArray();
    return { tables: tables.length, hasAlarm: (await this.ctx.storage.getAlarm()) !== null };
  }
}

export class Conversation extends Probed {
  index = this.env.INDEX;
  conversations = this.env.CONVERSATION;
  files =
    (this.ctx.id.name.includes("bucket") && {
      put: (key, body) => suffer("bucket").then(() => this.env.FILES.put(key, body)),
      get: (key) => this.env.FILES.get(key),
      list: (options) => suffer("bucket").then(() => this.env.FILES.list(options)),
      delete: (keys) => this.env.FILES.delete(keys),
    }) ||
    undefined;
  #serving = 0;

  constructor(ctx, env) {
    super(ctx, env);
    const { sql } = ctx.storage;
    const exec = sql.exec;
    sql.exec = (query, ...bindings) => {
      if (query.startsWith("INSERT INTO turnlog_log")) timeline.push("write");
      return exec(query, ...bindings);
    };
  }

  async fetch(request) {
    if (await isHeld(request)) await scheduler.wait(60_000);
    this.#serving++;
    return super.fetch(request).finally(() => this.#serving--);
  }

  /** The waits that a Worker holds, and the requests that the object has not answered. */
  waits() {
    const parked = this.ctx.getWebSockets().filter((s) => s.readyState === WebSocket.OPEN && s.deserializeAttachment());
    return { parked: parked.length, sockets: this.ctx.getWebSockets().length, serving: this.#serving };
  }

  createAgent({ conversationId, agent: parent }: ConversationInfo) {
    const id = parent ?? conversationId;
    const { PROVIDER: baseURL, WORLD, LEDGER: ledger } = this.env;
    const tell = async (name, params) =>
      (await fetch(WORLD, { method: "POST", body: JSON.stringify({ id, name, params }) })).json();
    const model = chatCompletionsModel({
      model: id,
      baseURL,
      contextWindow: 100_000,
      prices: id.includes("unpriced") ? undefined : { input: 10, output: 1_000 },
      settings: id.includes("unbounded") ? {} : { maxOutputTokens: 100 },
    });
    const job = tool({
      name: "job",
      description: "A job",
      handler: (_, context) => context.suspend(),
      onCancel: (_, { toolCallId }) => tell("onCancel", { toolCallId }),
    });
    const look = tool({ name: "look", description: "Look", readOnly: true, handler: () => "Seen." });
    const agent = new Agent({
      model,
      tools: parent ? [job] : [job, look, agentTool({ name: "ask", description: "Ask", agent: id })],
      stores: [store({ name: "rows", initial: [] })],
      limits: { minCronIntervalMs: 1_000 },
      retention: id.includes("brief") ? { idleDays: 1 / 86_400 } : undefined,
    });
    if (id.includes("titled")) agent.use(titleWith(scriptedModel(() => "A fine title")));
    if (id.includes("capped")) agent.use(spendCap({ ledger, usd: 1, per: "day" }));
    if (id.includes("rich")) agent.use(spendCap({ ledger, usd: 20, per: "month", key: ({ owner }) => owner }));
    if (id.includes("billed") && !parent) {
      agent.onUsage(({ requestId, usage, child }) => tell("onUsage", { requestId, usage, child }));
      agent.onErase(({ reason }) => tell("onErase", { reason }));
    }
    return agent;
  }
}

const auth = tokenAuth(() => "token", { owner: "owner" });
const app = createApp({ binding: (env) => env.CONVERSATION, index: (env) => env.INDEX, auth });

app.post("/faults", async (c) => c.json(Object.assign(faults, await c.req.json())));
app.post("/clock", async (c) => {
  aheadMs = await c.req.json();
  return c.json(aheadMs);
});
app.post("/timeline", (c) => c.json(timeline.splice(0)));
app.post("/spend", async (c) => c.json(await readSpend(c.env.LEDGER, await c.req.json())));
app.post("/bucket", async (c) => c.json((await c.env.FILES.list()).objects.length));
app.post("/object/:binding/:name/:method", async (c) => {
  const { binding, name, method } = c.req.param();
  return c.json(
    (await c.env[binding].getByName(name)[method](...(await c.req.json()).map((arg) => arg ?? undefined))) ?? null,
  );
});
app.post("/as/:user/:id", async (c) => {
  const chat = conversation(c.env.CONVERSATION, { owner: "owner", id: c.req.param("id") });
  return c.json(await chat.as({ id: c.req.param("user") }).send(await c.req.json()));
});
app.route("/", probes);

export default app;
