// An agent that writes without end, sleeps on a job, or writes a great deal, behind credentials that expire.
import { Agent, tool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp, jwtAuth } from "turnlog/worker";

export { ConversationIndex } from "turnlog/worker";

async function* endless() {
  for (;;) yield await scheduler.wait(50).then(() => "word ");
}

export class Conversation extends ConversationObject {
  index = this.env.INDEX;

  sockets() {
    return this.ctx.getWebSockets().filter(({ readyState }) => readyState === WebSocket.OPEN).length;
  }

  createAgent() {
    const replies = { write: () => ({ content: endless() }), sleep: () => ({ toolCalls: [{ name: "job" }] }) };
    const model = scriptedModel(({ messages }) => replies[messages.at(-1).content]?.() ?? "Done.", {
      contextWindow: 1e8,
    });
    const job = tool({ name: "job", description: "A job", handler: (_, context) => context.suspend() });
    return new Agent({ model, tools: [job] });
  }
}

const jwt = jwtAuth({ secret: "the-secret", user: () => ({ owner: "team" }) });
const app = createApp({
  binding: (env) => env.CONVERSATION,
  index: (env) => env.INDEX,
  auth: (c) => (c.req.header("Test-User") ? JSON.parse(c.req.header("Test-User")) : jwt(c)),
});
app.get("/sockets/:id", async (c) =>
  c.json(await c.env.CONVERSATION.getByName(JSON.stringify(["team", c.req.param("id")])).sockets()),
);

export default app;
