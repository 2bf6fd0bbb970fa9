// A worker with scripts, a question and sign-ins. The conversation `mcp-PORT-…` or `oauth-PORT-…` also has that port's MCP server.
import { Hono } from "hono";
import { getCookie } from "hono/cookie";
import { Agent, agentTool, chatCompletionsModel, tool } from "turnlog";
import { mcp } from "turnlog/mcp";
import { playground } from "turnlog/playground";
import { scripts } from "turnlog/scripts";
import { CredentialsObject, createAppWithSignIn, mcpOAuth } from "turnlog/sign-in";
import { ConversationObject } from "turnlog/worker";

export { ConversationIndex } from "turnlog/worker";

const API = "/teams/blue/agent";
const schema = { type: "object" };

const tools = [
  tool({
    name: "get_order",
    description: "Get an order",
    schema,
    readOnly: true,
    handler({ id }) {
      if (id === 13) throw new Error("No such order");
      return { id, late: id % 24 === 0 };
    },
  }),
  tool({
    name: "refund",
    description: "Refund",
    schema,
    needsApproval: true,
    canAnswer: (user) => user.id !== "intern",
    handler: ({ id }) => `refunded ${id}`,
  }),
  tool({ name: "ask", description: "Ask", schema, idempotent: true, handler: (input, context) => context.ask(input) }),
  agentTool({ name: "research", description: "Research", agent: "researcher" }),
];

/** The port is chosen when the worker starts, so the worker learns its address from a request. */
let origin = "http://127.0.0.1";
const oauth = (env) => mcpOAuth({ binding: env.CREDENTIALS, url: origin + API });

export class Credentials extends CredentialsObject {
  conversations = this.env.CONVERSATION;
}

export class Conversation extends ConversationObject {
  index = this.env.INDEX;
  conversations = this.env.CONVERSATION;

  createAgent({ conversationId }) {
    const model = chatCompletionsModel({
      model: "test",
      baseURL: this.env.BASE_URL,
      apiKey: "test",
      contextWindow: 1e6,
    });
    const agent = new Agent({ model, tools }).use(scripts());
    const [, kind, port] = /^(mcp|oauth)-(\d+)/.exec(conversationId) ?? [];
    const server = { url: `http://127.0.0.1:${port}/mcp`, prefix: "desk" };
    return kind ? agent.use(mcp({ ...server, oauth: kind === "oauth" ? oauth(this.env) : undefined })) : agent;
  }
}

/** All users are one team, and so share their conversations. */
const agent = createAppWithSignIn({
  binding: (env) => env.CONVERSATION,
  index: (env) => env.INDEX,
  auth: (c) => (c.req.header("X-Anonymous") ? undefined : { id: getCookie(c, "user") ?? "local", owner: "team" }),
  oauth,
});
agent.get("/tools/play", playground());
const app = new Hono().route(API, agent);

export default {
  fetch(request, env, context) {
    origin = new URL(request.url).origin;
    return app.fetch(request, env, context);
  },
};
