// Members with `authorize` and `limit`, and a way to fill a long log quickly.
import { Agent } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp } from "turnlog/worker";
import { attach } from "../../src/agent/agent.ts";
import { FEATURES } from "../../src/features/index.ts";
import { SqliteJournal } from "../../src/hosts/cloudflare/object/sqlite-journal.ts";
import { execute } from "../../src/kernel/commands/dispatch.ts";
import { Conversation } from "../../src/kernel/conversation.ts";

function createAgent() {
  const model = scriptedModel(
    () => {
      model.requests.length = 0;
      return "Noted.";
    },
    { contextWindow: 20_000 },
  );
  return new Agent({ model });
}

export class Chat extends ConversationObject {
  createAgent = createAgent;

  /** Runs turns with the real conversation and journal, without waiting for the disk between them. */
  async fill(content: string, turns: number) {
    const journal = Object.assign(new SqliteJournal(this.ctx.storage), { sync: async () => {} });
    const loadAgent = () => attach(createAgent(), awake);
    const awake = new Conversation({ owner: "team", journal, loadAgent, committed() {}, waitUntil() {} }, FEATURES);
    for (let index = 0; index < turns; index++) {
      const sent = execute(awake, "send", { content }, undefined);
      await execute(awake, "result", await sent, undefined);
    }
    await awake.log.commit();
  }

  rowsWith(text: string) {
    return this.ctx.storage.sql.exec("SELECT count(*) AS n FROM turnlog_log WHERE instr(text, ?)", text).one().n;
  }
}

const app = createApp({
  binding: (env) => env.CHAT,
  auth: (c) => ({ id: c.req.header("X-User"), owner: "team", admin: c.req.header("X-User") === "admin" }),
  authorize: (user, { action }) => (user.id === "viewer" ? action === "read" : undefined),
  limit: (_, user) => user.id !== "busy",
});

app.post("/object/:id/:method", async (c) => {
  const object = c.env.CHAT.getByName(JSON.stringify(["team", c.req.param("id")]));
  return c.json((await object[c.req.param("method")](...(await c.req.json()))) ?? null);
});

export default app;
