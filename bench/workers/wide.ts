// turnlog for the wide paths. A conversation's id starts with what its agent has: `responses`, `hooks`, `tools.50`,
// `store.1000000`, `guardrail`, `billed`, `job`, `children.16`, `documents`, `images.<the port of the
// Images binding's worker>`.
import {
  Agent,
  agentTool,
  chatCompletionsModel,
  outputGuardrail,
  responsesModel,
  store,
  type Tool,
  tool,
} from "turnlog";
import {
  type ConversationInfo,
  ConversationObject,
  createApp,
  type ImageResizer,
  images,
  tokenAuth,
} from "turnlog/worker";
import * as z from "zod";
import { documents } from "../../src/documents/index.ts";
import { type Settings, sums } from "./shared.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
}

const tools = Array.from({ length: 500 }, (_, index) =>
  tool({
    name: index === 0 ? "add" : `add_${index}`,
    description: sums.description,
    readOnly: true,
    schema: z.object(sums.schema.shape),
    handler: sums.add,
  }),
);

const LINE_BYTES = 100;
const notes = store<string[]>({ name: "notes", initial: [] });

/** Adds, and changes one line of a store of `bytes`, which its first call fills. */
function noting(bytes: number): Tool {
  // Quotes and a comma make up the line's bytes.
  const line = (text: string): string => text.padEnd(LINE_BYTES - 3, ".");
  const filled = (): string[] => Array.from({ length: bytes / LINE_BYTES }, (_, index) => line(`${index}`));
  return tool({
    name: "add",
    description: sums.description,
    schema: sums.schema,
    handler(params, context) {
      const changed = line(context.toolCallId);
      context.getStore(notes).update((lines) => (lines.length > 0 ? lines : filled()).with(params.a, changed));
      return sums.add(params);
    },
  });
}

const job = tool({
  name: "add",
  description: sums.description,
  schema: sums.schema,
  handler: (_, context) => context.suspend(),
});
const delegate = agentTool({ name: "delegate", description: "Hand on a task", agent: "child" });

/** Passes each call to miniflare's Images binding, which runs in another process, as Cloudflare's does. */
function resizerAt(port: string | undefined): ImageResizer {
  return {
    input: (body) => ({
      transform: (transform) => ({
        async output(output) {
          const headers = { options: JSON.stringify({ transform, output }) };
          const response = await fetch(`http://127.0.0.1:${port}`, { method: "POST", headers, body });
          if (!response.ok) throw new Error(await response.text());
          return { response: () => response };
        },
      }),
    }),
  };
}

export class Chat extends ConversationObject<Env> {
  protected override readonly conversations = this.env.CHAT;

  createAgent({ conversationId }: ConversationInfo): Agent {
    const [kind, count] = conversationId.split(".");
    const { PROVIDER_URL: baseURL, API_TOKEN: apiKey } = this.env;
    const agent = new Agent({
      model: ({ turn }) => {
        const { contextWindow = 4_000_000 } = JSON.parse(turn.message?.content ?? "{}");
        const options = { model: sums.model, baseURL, apiKey, contextWindow };
        return kind === "responses" ? responsesModel(options) : chatCompletionsModel(options);
      },
      instructions: sums.instructions,
      tools: tools.slice(0, kind === "tools" ? Number(count) : 1),
      ...(kind === "store" && { tools: [noting(Number(count))], stores: [notes], maxStep: 101 }),
      ...(kind === "job" && { tools: [job] }),
      ...(kind === "children" && { tools: [delegate] }),
    });
    if (kind === "guardrail") agent.use(outputGuardrail({ redact: /[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+/ }));
    if (kind === "images") agent.use(images(resizerAt(count)));
    if (kind === "documents") {
      // The provider reads its script from the last message, which therefore must not hold a file's text.
      agent.use(documents()).onBeforeModelInvocation(({ config, context }) => ({
        messages: [
          ...config.messages,
          { role: "assistant", content: "Read.", toolCalls: [] },
          { role: "user", content: context.turn.message?.content ?? "" },
        ],
      }));
    }
    if (kind === "billed") agent.onUsage(() => {});
    if (kind === "children") {
      // The provider makes one call at a time, so only the children ask it.
      agent.onBeforeModelInvocation(({ context: { turn } }) => {
        const call = { name: "delegate", arguments: JSON.stringify({ task: turn.message?.content }) };
        return {
          injectMessage: { content: "Done.", toolCalls: Array(turn.step === 1 ? Number(count) : 0).fill(call) },
        };
      });
    }
    if (kind === "hooks") {
      agent.onModelInvocation(({ delta }) => ({ ...delta, content: delta.content.replaceAll("secret", "***") }));
    }
    return agent;
  }

  evict(): void {
    this.ctx.abort("Evicted by the benchmark");
  }
}

const app = createApp<Env>({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN) });

app.post("/chat/:id/evict", async (c) => {
  const object = c.env.CHAT.getByName(JSON.stringify([c.req.header("X-User-Id"), c.req.param("id")]));
  // An object that aborts fails the call that asked it to.
  return object.evict().then(
    () => c.body(null, 500),
    () => c.body(null, 204),
  );
});

export default app;
