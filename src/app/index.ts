// The worker that `npm start` serves and `npm run deploy` deploys.
import type { Agent } from "turnlog";
import { playground } from "turnlog/playground";
import { type ConversationInfo, ConversationObject, createApp } from "turnlog/worker";
import { auth, isOpen } from "./access.ts";
import { createAgent } from "./agent.ts";
import { SUGGESTIONS } from "./demo/rules.ts";
import type { Env } from "./env.ts";
import { isDemo } from "./model.ts";

export { ConversationIndex } from "turnlog/worker";
export { Timer } from "./timer.ts";

export class Conversation extends ConversationObject<Env> {
  protected override readonly conversations = this.env.CONVERSATION;
  protected override readonly index = this.env.INDEX;
  protected override readonly files = this.env.FILES;

  createAgent({ agent }: ConversationInfo): Agent {
    return createAgent(this.env, agent);
  }
}

const app = createApp<Env>({
  binding: (env) => env.CONVERSATION,
  index: (env) => env.INDEX,
  auth,
  limit: (c, user) => isOpen(c) || c.env.LIMITER.limit({ key: user.id }),
  origins: (env) => env.ALLOWED_ORIGINS?.split(/[\s,]+/).filter(Boolean) ?? [],
});

const DEMO_NOTICE = "Demo model: a few offline rules, no AI. For a real one, set OPENAI_API_KEY and OPENAI_MODEL.";

// These two routes need no credentials. Remove them to serve only the API.
app.get(
  "/",
  playground((env: Env) => ({ suggestions: SUGGESTIONS, notice: isDemo(env) ? DEMO_NOTICE : undefined })),
);
app.get("/info", (c) => c.json({ demo: isDemo(c.env) }));

export default app;
