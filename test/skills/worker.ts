// Each user's skills are in a folder of a bucket. The model calls load_skill with the user's message as the arguments.
import { Agent } from "turnlog";
import { skills, skillsInBucket } from "turnlog/skills";
import { scriptedModel } from "turnlog/testing";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";

const calls: string[] = [];
let bucket;

export class Conversation extends ConversationObject {
  createAgent() {
    const { SKILLS } = this.env;
    bucket ??= {
      list: (options) => calls.push("list") && SKILLS.list({ ...options, limit: 2 }),
      get: (key) => calls.push(key) && SKILLS.get(key),
    };
    const model = scriptedModel(({ messages }) => {
      const { role, content } = messages.at(-1);
      if (role === "user") return { toolCalls: [{ name: "load_skill", arguments: content }] };
      return JSON.stringify({ prompt: messages[0].content, loaded: content, calls: calls.splice(0) });
    });
    return new Agent({ model }).use(
      skills(({ user, turn }) => skillsInBucket(bucket, { folder: user.id, maxAgeMs: turn.message.meta?.maxAgeMs })),
    );
  }
}

export default createApp({ binding: (env) => env.CONVERSATION, auth: tokenAuth(() => "a-token-for-the-skills-tests") });
