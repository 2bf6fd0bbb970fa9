// Objects that die at a chosen write of an erasure. It runs on workerd, and in the simulation.
// Each case has an owner of its own, and words in the owner's name turn things on.
import { DurableObject } from "cloudflare:workers";
import { Agent, agentTool, tool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationIndex, ConversationObject, conversation } from "turnlog/worker";

/** By owner: the writes of all its objects since its erasure began, and the one to die at. */
const plans = new Map<string, { writes: string[]; at: number; how: string }>();

const killed = new Set<string>();

/** Counts an object's writes. It gives the function that notes one. */
function dieAsPlanned(ctx, owner: string) {
  const { storage } = ctx;
  const wrote = (what: string) => {
    const plan = plans.get(owner);
    if (!plan || plan.writes.push(what) - 1 !== plan.at) return;
    killed.add(owner);
    if (plan.how === "uncommitted") ctx.abort("Killed by the test.");
    if (plan.how === "committed") void storage.sync().then(() => ctx.abort("Killed by the test."));
    if (plan.how === "process") {
      // The test answers this line with SIGKILL.
      console.log(`kill ${owner}`);
      for (;;);
    }
  };
  const watch = (holder, method: string, describe: (...args) => string | undefined = () => method) => {
    const original = holder[method].bind(holder);
    holder[method] = (...args) => {
      const result = original(...args);
      const what = describe(...args);
      if (what) wrote(what);
      return result;
    };
  };
  watch(storage.sql, "exec", (query) => (/^(SELECT|PRAGMA)/.test(query) ? undefined : query.slice(0, 40)));
  for (const method of ["setAlarm", "deleteAlarm", "deleteAll"]) watch(storage, method);
  watch(storage.kv, "delete");
  return wrote;
}

/** The names of an object's tables and keys, and whether it has an alarm. */
async function contentsOf({ storage }) {
  const tables = storage.sql.exec("SELECT name FROM sqlite_master WHERE tbl_name NOT GLOB '_cf_*'").toArray();
  const names = [...tables.map(({ name }) => name), ...Array.from(storage.kv.list(), ([key]) => key)];
  return (await storage.getAlarm()) === null ? names : [...names, "alarm"];
}

/** Remembers what happened to one owner, also if the process is killed. */
export class Witness extends DurableObject {
  tell(what: string) {
    this.ctx.storage.kv.put(what, true);
  }

  told() {
    return Array.from(this.ctx.storage.kv.list(), ([key]) => key);
  }
}

export class Index extends ConversationIndex {
  wrote = dieAsPlanned(this.ctx, this.ctx.id.name);

  contents() {
    return contentsOf(this.ctx);
  }
}

const OWN_SCHEMA = [
  "CREATE TABLE own_people (id INTEGER PRIMARY KEY AUTOINCREMENT, best INTEGER REFERENCES own_notes)",
  "CREATE TABLE own_notes (id INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES own_people ON DELETE RESTRICT)",
  `CREATE VIEW "own ""view""" AS SELECT * FROM own_notes`,
  "CREATE VIRTUAL TABLE own_search USING fts5(text)",
  "CREATE TRIGGER own_guard BEFORE DELETE ON own_notes BEGIN SELECT RAISE(ABORT, 'kept'); END",
  "INSERT INTO own_people VALUES (1, NULL)",
  "INSERT INTO own_notes VALUES (1, 1)",
  "UPDATE own_people SET best = 1",
  "INSERT INTO own_search VALUES ('secret')",
];

export class Conversation extends ConversationObject {
  owner = JSON.parse(this.ctx.id.name)[0];
  wrote = dieAsPlanned(this.ctx, this.owner);
  index = this.owner.includes("index") ? this.env.INDEX : undefined;
  conversations = this.env.CONVERSATION;
  files = this.owner.includes("bucket")
    ? {
        put: (key, body) => this.env.FILES.put(`${this.owner}/${key}`, body),
        get: (key) => this.env.FILES.get(`${this.owner}/${key}`),
        list: ({ prefix }) => this.env.FILES.list({ prefix: `${this.owner}/${prefix}` }),
        delete: (keys) => this.env.FILES.delete(keys).then(() => this.wrote("bucket")),
      }
    : undefined;

  /** What a subclass may keep. */
  keep() {
    for (const statement of OWN_SCHEMA) this.ctx.storage.sql.exec(statement);
    this.ctx.storage.kv.put("own_key", "secret");
  }

  contents() {
    return contentsOf(this.ctx);
  }

  createAgent({ conversationId, agent: name }) {
    const tell = (what: string) => this.env.WITNESS.getByName(this.owner).tell(what);
    // A message is a list of tools. The first is called, and a sub-agent gets the rest as its task.
    const model = scriptedModel(async ({ messages }) => {
      const { role, content } = messages.at(-1);
      const [first, ...rest] = role === "user" ? content.split(/\s/) : [];
      if (name) await tell(`child ${conversationId}`);
      if (first === "hang") return tell("hanging").then(() => new Promise(() => {}));
      if (first === "ask") return { toolCalls: [{ name: "ask", arguments: { task: rest.join(" ") } }] };
      return first === "job" ? { toolCalls: [{ name: "job" }] } : "Done.";
    });
    const job = tool({
      name: "job",
      description: "A job",
      background: true,
      handler: (_, context) => context.suspend(),
      onCancel: () => tell("onCancel"),
    });
    const agent = new Agent({ model, tools: [job, agentTool({ name: "ask", description: "Ask", agent: "child" })] });
    if (name || !this.owner.includes("hooks")) return agent;
    agent.onBeforeRequest(({ requestId }) => void tell(`request ${requestId}`));
    agent.onAfterRequest(({ requestId }) => tell(`billed ${requestId}`));
    agent.onErase(async () => {
      const kept = (await this.contents()).filter((one) => one.startsWith("own"));
      await tell(kept.length === 0 ? "onErase" : `kept ${kept}`);
    });
    return agent;
  }
}

const chatOf = (env, owner: string) => conversation(env.CONVERSATION, { owner, id: "chat" });
const objectOf = (env, owner: string, id: string) => env.CONVERSATION.getByName(JSON.stringify([owner, id]));

export const STEPS = {
  async prepare(env, owner: string) {
    const chat = chatOf(env, owner);
    const attachments = [{ mediaType: "text/plain", url: `data:text/plain;base64,${btoa("secret ".repeat(20_000))}` }];
    await chat.userMessage({ content: "secret", attachments });
    await objectOf(env, owner, "chat").keep();
    if (owner.includes("children")) {
      // Waiting for the result of a turn that sleeps takes a WebSocket, which the simulation does not have.
      await chat.send("ask ask secret");
      while ((await chat.state()).status !== "idle") await new Promise((resolve) => setTimeout(resolve, 10));
    }
    if (owner.includes("hooks")) await chat.userMessage("job");
    if (owner.includes("running")) await chat.send(owner.includes("children") ? "ask hang" : "hang");
  },

  /** Gives whether the erasure was acknowledged. */
  erase(env, owner: string, at = -1, how = "") {
    plans.set(owner, { writes: [], at, how });
    return chatOf(env, owner)
      .erase()
      .then(
        () => true,
        () => false,
      );
  },

  writes: async (_, owner: string) => plans.get(owner)?.writes,
  wasKilled: async (_, owner: string) => killed.has(owner),

  /** Looks at the storage directly, so that it starts no work, as a request would. */
  async inspect(env, owner: string) {
    const told = await env.WITNESS.getByName(owner).told();
    const children = told.filter((what) => what.startsWith("child ")).map((what) => what.slice(6));
    return {
      told,
      root: await objectOf(env, owner, "chat").contents(),
      children: await Promise.all(children.map((id) => objectOf(env, owner, id).contents())),
      index: await env.INDEX.getByName(owner).contents(),
      files: (await env.FILES.list({ prefix: `${owner}/` })).objects.length,
    };
  },
};

export default {
  async fetch(request, env) {
    const [step, ...args] = await request.json();
    return Response.json((await STEPS[step](env, ...args)) ?? null);
  },
};
