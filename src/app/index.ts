// The worker that `npm start` serves and `npm run deploy` deploys.
import type { Agent } from "turnlog";
import { ConversationObject, createApp } from "turnlog/worker";
import { auth, isOpen } from "./access.ts";
import { createAgent } from "./agent.ts";
import type { Env } from "./env.ts";
import { hasProvider } from "./model.ts";

export { ConversationIndex } from "turnlog/worker";

export class Conversation extends ConversationObject<Env> {
  protected override readonly index = this.env.INDEX;
  protected override readonly files = this.env.FILES;

  createAgent(): Agent {
    return createAgent(this.env);
  }
}

const app = createApp<Env>({
  binding: (env) => env.CONVERSATION,
  index: (env) => env.INDEX,
  auth,
  limit: (c, user) => isOpen(c) || c.env.LIMITER.limit({ key: user.id }),
  origins: (env) => env.ALLOWED_ORIGINS?.split(/[\s,]+/).filter(Boolean) ?? [],
});

// For the playground, before anyone has signed in.
app.get("/info", (c) => c.json({ demo: c.env.LOCAL_DEV === "true" && !hasProvider(c.env) }));

export default app;
