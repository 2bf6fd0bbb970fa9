// An agent with `images`. While a test has asked for an outage, the binding fails.
import { Agent, chatCompletionsModel } from "turnlog";
import { ConversationObject, createApp, images } from "turnlog/worker";

const seen = { calls: 0, isDown: false };

export class Conversation extends ConversationObject {
  createAgent() {
    const input = (image) => {
      seen.calls++;
      if (seen.isDown) throw new Error("IMAGES_TRANSFORM_ERROR 9422: SECRET quota");
      return this.env.IMAGES.input(image);
    };
    const model = chatCompletionsModel({ model: "test", baseURL: this.env.BASE_URL, contextWindow: 1_000_000 });
    return new Agent({ model }).use(images({ input }));
  }
}

const app = createApp({ binding: (env) => env.CONVERSATION, auth: () => ({ id: "user", admin: true }) });
app.get("/binding", (c) => {
  seen.isDown = c.req.query("down") === "true";
  return c.json(seen.calls);
});

export default app;
