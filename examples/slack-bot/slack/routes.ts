// The part that runs in the Worker. It checks what Slack sends, and stores it in the thread's conversation.
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { type AnyMessageBlock, verifySlackRequest } from "slack-edge";
import { TurnlogError, type Verbs } from "turnlog";
import { conversation } from "turnlog/worker";
import * as z from "zod";
import { type SlackEnv, slackOf } from "./api.ts";
import { SlackFiles } from "./bundle.ts";
import { BUTTONS, FormState, resultOf } from "./controls.ts";

/** A person's new message. Edits, joins and bots' messages do not fit. */
const MessageEvent = z.object({
  type: z.enum(["app_mention", "message"]),
  subtype: z.enum(["file_share", "thread_broadcast"]).optional(),
  bot_id: z.null().optional(),
  edited: z.null().optional(),
  channel_type: z.string().optional(),
  channel: z.string(),
  ts: z.string(),
  thread_ts: z.string().optional(),
  user: z.string(),
  text: z.string().default(""),
  files: SlackFiles,
});

const Click = z.object({
  user: z.object({ id: z.string() }),
  channel: z.object({ id: z.string() }),
  message: z.object({ ts: z.string(), thread_ts: z.string(), blocks: z.array(z.custom<AnyMessageBlock>()) }),
  actions: z.tuple([z.object({ action_id: z.enum(Object.values(BUTTONS).flat()), value: z.string() })]),
  state: FormState.optional(),
});

/** Runs `work` as a Slack user in a thread's conversation. If the conversation refuses, only that user is told why. */
async function asUser(
  env: SlackEnv,
  where: { user: string; channel: string; thread_ts: string },
  work: (chat: Verbs) => Promise<void>,
): Promise<void> {
  const chat = conversation(env.CONVERSATION, { owner: "slack", id: `${where.channel}-${where.thread_ts}` });
  await work(chat.as({ id: where.user })).catch(async (error: unknown) => {
    if (!(error instanceof TurnlogError) || error.status >= 500) throw error;
    const text = error.code === "forbidden" ? "You may not answer this." : error.message;
    await slackOf(env).chat.postEphemeral({ ...where, text });
  });
}

function onMessage(env: SlackEnv, event: z.infer<typeof MessageEvent>): Promise<void> {
  const { user, channel, ts, thread_ts = ts, files } = event;
  const isAddressed = event.type === "app_mention" || event.channel_type === "im";
  if (!isAddressed && !event.thread_ts) return Promise.resolve();
  const text = event.text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
  return asUser(env, { user, channel, thread_ts }, async (chat) => {
    if (!isAddressed && (await chat.state({ limit: 1 })).messages.length === 0) return;
    // A retry has the same `ts`, and so have the two events of one mention, so the message runs once.
    await chat.send({ id: ts, content: text.trim() || "(No text.)", body: { files } });
  });
}

function onClick(
  env: SlackEnv,
  { user, channel, message, state, actions: [action] }: z.infer<typeof Click>,
): Promise<void> {
  return asUser(env, { user: user.id, channel: channel.id, thread_ts: message.thread_ts }, async (chat) => {
    const { action_id: button, value: id } = action;
    const call = (await chat.state({ limit: 1 })).pendingCalls.find((pending) => pending.id === id);
    if (button === "Sign in") {
      // The state has the link only for the user whose call it is, and only that user sees an ephemeral message.
      const text = call?.url ? `<${call.url}|Sign in>` : "This sign-in is another person's, or it is over.";
      await slackOf(env).chat.postEphemeral({ user: user.id, channel: channel.id, thread_ts: message.thread_ts, text });
      return;
    }
    const text = `${{ Approve: "Approved", Deny: "Denied", Answer: "Answered", Decline: "Declined" }[button]} by <@${user.id}>`;
    if (button === "Answer") await chat.sendAnswer(id, { result: call ? resultOf(call, state) : null });
    else if (button === "Decline") await chat.sendAnswer(id, { error: "The user declined." });
    // With the comment, a second approver's click is another answer, and does not replace the first one's name.
    else await chat.sendAnswer(id, { approved: button === "Approve", comment: text });
    const outcome: AnyMessageBlock = { type: "context", elements: [{ type: "mrkdwn", text }] };
    const blocks = [...message.blocks.slice(0, 1), outcome];
    await slackOf(env).chat.update({ channel: channel.id, ts: message.ts, text, blocks });
  });
}

/** Slack waits three seconds. If `work` takes longer it goes on, and the 503 makes Slack retry an event in case it is lost. */
function acknowledge(context: Pick<ExecutionContext, "waitUntil">, work: Promise<void> | undefined): Promise<Response> {
  const done = Promise.resolve(work).then(() => new Response());
  context.waitUntil(done);
  return Promise.race([done, scheduler.wait(2_500).then(() => new Response(null, { status: 503 }))]);
}

export const slackRoutes = new Hono<{ Bindings: SlackEnv }>();

slackRoutes.use(bodyLimit({ maxSize: 1_000_000 }), async (c, next) => {
  const secret = c.env.SLACK_SIGNING_SECRET;
  // This also refuses a request that is over five minutes old.
  const isSigned = secret && (await verifySlackRequest(secret, c.req.raw.headers, await c.req.text()));
  return isSigned ? next() : c.text("The signature is not valid.", 401);
});

slackRoutes.post("/slack/events", async (c) => {
  const { type, challenge, event } = await c.req.json<{ type: string; challenge: string; event?: unknown }>();
  if (type === "url_verification") return c.text(challenge);
  const { data } = MessageEvent.safeParse(event);
  return acknowledge(c.executionCtx, data && onMessage(c.env, data));
});

slackRoutes.post("/slack/actions", async (c) => {
  const { data } = Click.safeParse(JSON.parse(new URLSearchParams(await c.req.text()).get("payload") ?? "{}"));
  return acknowledge(c.executionCtx, data && onClick(c.env, data));
});
