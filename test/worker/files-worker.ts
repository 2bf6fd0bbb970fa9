// The worker of the file tests. A conversation's id says how its bucket behaves.
import { Hono } from "hono";
import { Agent, chatCompletionsModel, tool } from "turnlog";
import { documents } from "turnlog/documents";
import { ConversationIndex, ConversationObject, conversation, createApp } from "turnlog/worker";

export { ConversationIndex };

const faults = { unbound: false, delete: "" };

const draw = tool({
  name: "draw",
  description: "Draw",
  handler: (_, context) => context.attach({ mediaType: "image/png", data: "AAAA" }).then(() => "Drawn"),
});

export class Conversation extends ConversationObject {
  index = this.env.INDEX;

  createAgent() {
    const model = chatCompletionsModel({ model: "fake", baseURL: this.env.PROVIDER, contextWindow: 128_000 });
    const agent = new Agent({ model, tools: [draw] });
    agent.use(documents());
    return agent;
  }

  rows() {
    const { sql } = this.ctx.storage;
    const tables = sql.exec("SELECT name FROM sqlite_master WHERE name LIKE 'turnlog%'").toArray();
    const hasFiles = tables.some(({ name }) => name === "turnlog_files");
    return { tables: tables.length, files: hasFiles ? sql.exec("SELECT count(*) AS n FROM turnlog_files").one().n : 0 };
  }
}

export class InBucket extends Conversation {
  files = faults.unbound
    ? undefined
    : {
        put: (key, body) => this.env.FILES.put(key, body),
        get: (key) => this.env.FILES.get(key),
        list: (options) => this.env.FILES.list({ ...options, limit: 2 }),
        delete: async (keys) => {
          if (faults.delete === "fails") throw new Error("The bucket is down.");
          if (faults.delete === "crashes") this.ctx.abort("Crashed");
          return this.env.FILES.delete(keys);
        },
      };
}

const auth = (c) => (c.req.header("X-User") ? { id: c.req.header("X-User"), owner: "owner", admin: true } : undefined);
const limit = async (c) => !c.req.header("X-Limited") && (!c.req.header("X-Read") || "content" in (await c.req.json()));
const host = new Hono();
for (const store of ["SQLITE", "R2"]) {
  host.route(`/${store}`, createApp({ binding: (env) => env[store], index: (env) => env.INDEX, auth, limit }));
}
host.route("/", createApp({ binding: (env) => env.SQLITE, index: (env) => env.INDEX, auth }));
host.post("/faults", async (c) => c.json(Object.assign(faults, await c.req.json())));
host.get("/rows/:id", async (c) =>
  c.json(await c.env.R2.getByName(JSON.stringify(["owner", c.req.param("id")])).rows()),
);
host.post("/server/:store", async (c) => {
  const chat = conversation(c.env[c.req.param("store")], { owner: "owner", id: crypto.randomUUID() });
  const mediaType = "text/html";
  const stream = () => new Blob(["<p>"]).stream();
  const read = async (file) => {
    const blob = await chat.readFile(await chat.upload({ mediaType, ...file }));
    return `${blob.type} ${await blob.text()}`;
  };
  const files = [
    { data: "<p>" },
    { data: new Blob(["<p>"]) },
    { data: stream() },
    { data: stream(), size: 9 },
    { data: "" },
  ];
  return c.json(await Promise.all(files.map((file) => read(file).catch(({ code }) => code))));
});

export default host;
