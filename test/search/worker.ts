import { tool } from "turnlog";
import { toolSearch } from "turnlog/search";
import * as z from "zod";
import { Conversation as Plain } from "../protocols/worker.ts";

export { ConversationIndex, default } from "../protocols/worker.ts";

const book = tool({
  name: "book_train",
  description: "预订火车票",
  deferred: true,
  needsApproval: true,
  schema: z.object({ to: z.string() }),
  handler: ({ to }) => `Booked to ${to}`,
});

export class Conversation extends Plain {
  override createAgent() {
    const agent = super.createAgent().use(toolSearch());
    agent.addTools([book]);
    return agent;
  }
}
