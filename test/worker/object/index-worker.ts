// A worker whose index can be added later, slowed and metered, and whose requests can be limited as Cloudflare does.
import { Agent, agentTool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationIndex, ConversationObject, createApp } from "turnlog/worker";

const settings = { hasIndex: true, index: "" };

export class Index extends ConversationIndex {
  #cursors = [];
  #updates = 0;

  constructor(ctx, env) {
    super(ctx, env);
    const { sql } = ctx.storage;
    const exec = sql.exec.bind(sql);
    sql.exec = (...args) => this.#cursors[this.#cursors.push(exec(...args)) - 1];
  }

  async update(id, change) {
    this.#updates++;
    if (settings.index === "down") throw new Error("The index is down.");
    const isListed = super.update(id, change);
    while (settings.index === "slow") await scheduler.wait(10);
    return isListed;
  }

  /** Rows and updates since this was last asked. */
  used() {
    const cursors = this.#cursors.splice(0);
    const total = (field: string) => cursors.reduce((sum, cursor) => sum + cursor[field], 0);
    const updates = this.#updates;
    this.#updates = 0;
    return { read: total("rowsRead"), written: total("rowsWritten"), updates };
  }

  /** The table as the release made it. Seven in a row have the same time, and every third has been active since. */
  fill(count: number, step: number) {
    const { sql } = this.ctx.storage;
    sql.exec(
      "CREATE TABLE conversations (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, title TEXT NOT NULL, created INTEGER NOT NULL, updated INTEGER)",
    );
    const rows = Array.from({ length: count }, (_, n) => {
      const created = 1_000 + Math.floor(n / 7) * step;
      return {
        id: `c${n}`,
        title: `T${n}`,
        created,
        updated: n % 3 === 0 ? created + ((n * 7_919) % count) * step : null,
      };
    });
    for (const row of rows) sql.exec("INSERT INTO conversations VALUES (NULL, ?, ?, ?, ?)", ...Object.values(row));
    this.used();
    return rows.map((row) => ({ ...row, updated: row.updated ?? row.created }));
  }
}

export class Conversation extends ConversationObject {
  index = settings.hasIndex ? this.env.INDEX : undefined;
  conversations = this.env.CONVERSATION;

  reset() {
    this.ctx.abort("Reset by the test.");
  }

  /** "ask 3" starts three sub-agents, and each of those starts one. */
  createAgent() {
    const model = scriptedModel(({ messages }) => {
      const [word, count] = messages.at(-1).content.split(" ");
      const callOf = (_, n) => ({ name: "ask", arguments: { task: count > 1 ? `ask 1 ${n}` : "Look" } });
      return word === "ask" ? { toolCalls: Array.from({ length: count }, callOf) } : "Done.";
    });
    return new Agent({ model, tools: [agentTool({ name: "ask", description: "Ask", agent: "child" })] });
  }
}

export default {
  async fetch(request, env) {
    const { pathname } = new URL(request.url);
    if (pathname === "/settings") return Response.json(Object.assign(settings, await request.json()));
    if (pathname === "/object") {
      const [binding, name, method, ...args] = await request.json();
      const called = env[binding].getByName(name)[method](...args);
      return Response.json((await (method === "reset" ? called.catch(() => {}) : called)) ?? null);
    }
    let left = Number(request.headers.get("Test-Subrequests") ?? Infinity);
    const limited = (binding) => ({
      getByName(name: string) {
        if (left-- <= 0) throw new Error("Too many subrequests.");
        return binding.getByName(name);
      },
    });
    return createApp({
      binding: () => limited(env.CONVERSATION),
      index: settings.hasIndex ? () => limited(env.INDEX) : undefined,
      auth: (c) => ({ id: c.req.header("Test-Owner"), admin: true }),
      authorize: (_, { action, conversationId }) => !(action === "read" && conversationId.startsWith("hidden")),
    }).fetch(request, env);
  },
};
