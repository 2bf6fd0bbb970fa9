// The part that runs in the conversation's object. It writes the replies, because a turn can outlast a Worker's `waitUntil`.
import { type Bundle, store, TurnlogError, type Verbs } from "turnlog";
import * as z from "zod";
import type { SlackEnv } from "./api.ts";
import { controlsOf } from "./controls.ts";
import { asCode } from "./text.ts";
import { Thread } from "./thread.ts";

/** Connects an agent to the Slack thread that its conversation belongs to. */
export function slackThread(env: SlackEnv, conversationId: string): Bundle {
  return (agent) => void agent.use(receiveFiles(env)).use(replyIn(new Thread(env, conversationId), env.DRAFTS));
}

export const SlackFiles = z
  .array(z.object({ name: z.string().catch("file"), url_private: z.string().catch("") }))
  .catch([]);

/** Downloads a message's files. The hook does not run for a message that is already stored, so a repeat costs nothing. */
const receiveFiles =
  (env: SlackEnv): Bundle =>
  (agent) => {
    agent.onUserMessage(async ({ message, context }) => {
      for (const { name, url_private: url } of SlackFiles.parse(context.turn.body?.files)) {
        try {
          // A shared file can live on any host, and the token must not go there, not even by a redirect.
          if (new URL(url).origin !== "https://files.slack.com") throw new Error("The file is not stored in Slack.");
          const headers = { Authorization: `Bearer ${env.SLACK_BOT_TOKEN}` };
          const response = await fetch(url, { headers, redirect: "manual", signal: context.signal });
          if (!response.ok || !response.body) throw new Error(`The download got status ${response.status}.`);
          const file = { name, mediaType: response.headers.get("Content-Type") ?? "", data: response.body };
          message.attachments = [...(message.attachments ?? []), await agent.as(context.user).upload(file)];
        } catch (error) {
          console.error(error);
          const why = error instanceof TurnlogError ? ` ${error.message}` : "";
          message.content += `\n[The file ${JSON.stringify(name)} could not be read.${why}]`;
        }
      }
    });
  };

const sentFiles = store<string[]>({ name: "sentFiles", initial: [] });

/** Shows a draft while the model writes, and then the reply, its approval buttons and its files. */
const replyIn =
  (thread: Thread, rate: RateLimit): Bundle =>
  (agent) => {
    const drafts = new Map<string, Promise<void>>();
    agent.addStore(sentFiles);

    // This hook runs again after a restart, so the draft carries on in the same Slack message.
    agent.onBeforeModelInvocation(({ context: { turn } }) => {
      if (!drafts.has(turn.id)) drafts.set(turn.id, showDraft(agent, turn.id, thread, rate).catch(console.error));
    });

    // This hook is retried until it succeeds, so every step in it is safe to repeat.
    agent.onTurnEnd(async ({ result, context }) => {
      const { turn, reason, finishReason, pendingCalls, attachments = [] } = result;
      await drafts.get(turn);
      drafts.delete(turn);
      let text = "";
      for await (text of textsOf(agent, turn));
      const isWhole = ["completed", "waiting"].includes(reason) && finishReason !== "length";
      await thread.show(turn, isWhole ? text : `${text}\n\nSorry, I could not finish that.`);
      for (const call of pendingCalls) {
        const text = call.message ?? `May I run ${call.name}? ${asCode(call.arguments)}`;
        // A question can be put again under the same id, so each turn posts it anew.
        await thread.ask(call.kind === "question" ? `${call.id}:${turn}` : call.id, text, controlsOf(call));
      }
      for (const [index, file] of attachments.entries()) {
        context.signal.throwIfAborted();
        const sent = await agent.getStore(sentFiles);
        if (sent.includes(`${turn}/${index}`)) continue;
        await thread.upload(file.name ?? "file", await agent.readFile(file));
        await agent.setStore(sentFiles, [...sent, `${turn}/${index}`]);
      }
    });
  };

/** Gives a turn's text each time it changes. What the model wrote before it called a tool stays. */
async function* textsOf(chat: Verbs<unknown>, turn: string): AsyncGenerator<string> {
  const texts = [""];
  for await (const { desc } of chat.follow({ turn })) {
    if (desc.type === "AssistantMessageDelta") texts.push(texts.pop() + desc.content);
    else if (desc.type === "AssistantMessage") texts.splice(-1, 1, desc.content, "");
    else if (desc.type === "StepRetried") texts.splice(-1, 1, "");
    else continue;
    yield texts.filter(Boolean).join("\n\n");
  }
}

/** Writes the newest text whenever Slack is ready for more, and skips the texts in between. */
async function showDraft(chat: Verbs<unknown>, turn: string, thread: Thread, rate: RateLimit): Promise<void> {
  let text = "";
  let writes = Promise.resolve();
  let isQueued = false;
  const write = async (): Promise<void> => {
    isQueued = false;
    if (!text) return;
    // Slack counts the updates of all threads together, so their drafts share one limit. A finished reply is exempt.
    const { success } = await rate.limit({ key: "drafts" });
    await (success && text ? thread.show(turn, `${text} …`) : thread.pause());
  };
  for await (text of textsOf(chat, turn)) {
    if (!isQueued) writes = writes.then(write).catch(console.error);
    isQueued = true;
  }
  // The finished reply takes the place of a draft that is still queued.
  text = "";
  await writes;
}
