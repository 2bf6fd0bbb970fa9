import { getCookie } from "hono/cookie";
import { CredentialsObject, createAppWithSignIn, mcpOAuth } from "turnlog/sign-in";
import { ConversationObject } from "turnlog/worker";
import { keyOf } from "../../../src/mcp/oauth/link.ts";
import { agentWith } from "./agent.ts";

/** The port is chosen when the worker starts, so the worker learns its address from a request. */
let ownUrl = "http://127.0.0.1";
let isConversationDown = false;

const oauth = (env) => mcpOAuth({ binding: env.CREDENTIALS, url: env.APP_URL ?? ownUrl });

export class Conversation extends ConversationObject {
  conversations = this.env.CONVERSATION;

  createAgent({ agent, conversationId }) {
    const timeoutMs = conversationId === "hasty" ? 100 : undefined;
    return agentWith({ url: this.env.MCP_URL, oauth: { ...oauth(this.env), timeoutMs } }, agent);
  }

  async fetch(request) {
    if (isConversationDown) throw new Error("Down");
    return super.fetch(request);
  }
}

export class Credentials extends CredentialsObject {
  conversations = this.env.CONVERSATION;

  async dump() {
    return { rows: Object.fromEntries(this.ctx.storage.kv.list()), alarm: await this.ctx.storage.getAlarm() };
  }

  load(rows) {
    for (const [key, value] of Object.entries(rows)) this.ctx.storage.kv.put(key, value);
  }
}

const app = createAppWithSignIn({
  binding: (env) => env.CONVERSATION,
  /** The token, or the cookie `session`, is `id` or `id@owner`. The id `admin` is an admin's. */
  auth(c) {
    const token = c.req.header("Authorization")?.replace("Bearer ", "") ?? getCookie(c, "session") ?? c.env.GUEST;
    const [id, owner] = token?.split("@") ?? [];
    return id ? { id, owner, admin: id === "admin" } : undefined;
  },
  origins: (env) => env.ORIGINS ?? [],
  oauth,
});

app.get("/test/stored/:user", async (c) =>
  c.json(await c.env.CREDENTIALS.getByName(await keyOf(c.req.param("user"))).dump()),
);
app.post("/test/load", async (c) => {
  const { name, rows } = await c.req.json();
  await c.env.CREDENTIALS.getByName(name).load(rows);
  return c.json({});
});
app.post("/test/down", (c) => {
  isConversationDown = true;
  return c.json({});
});
/** As a bot would, whose channel has told it who typed the code. */
app.post("/test/confirm/:user", async (c) =>
  c.json(
    await oauth(c.env)
      .connections(c.req.param("user"))
      .confirm(await c.req.text()),
  ),
);

export default {
  fetch(request, env, context) {
    ownUrl = new URL(request.url).origin;
    return app.fetch(request, env, context);
  },
};
