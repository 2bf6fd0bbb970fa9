import { outputGuardrail } from "turnlog";
import { Conversation as Unguarded } from "./worker.ts";

export { ConversationIndex, default } from "./worker.ts";

export class Conversation extends Unguarded {
  override createAgent() {
    return super.createAgent().use(outputGuardrail({ redact: [/[\w.]+@\w+\.\w+/, /\b\d{16}\b/], replacement: "#" }));
  }
}
