// Redacting a text in a conversation and its sub-agents, so that a crash anywhere loses nothing and the text is never
// stored for the purpose.
//
// One conversation of the family, the holder, has the whole text in its log or in a file. It stores a pointer to that
// place in its outbox, has all the others redacted, and rewrites its own log last, which also drops the pointer. After a
// crash it reads the text from there and starts again. Each conversation passes the text on to its parent and children,
// other than the one that it came from, and rewrites its own log after them.

import { TurnlogError } from "../../common/error.ts";
import type { CommandDefinitions } from "../../kernel/commands/definition.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { isStopping } from "../../kernel/events/event.ts";
import type { User } from "../../kernel/events/values.ts";
import { eventsAfter } from "../../kernel/log/read.ts";
import { exists, jobAtWork } from "../../kernel/log/state.ts";
import { callConversation, childrenOf } from "../sub-agents/children.ts";
import { childStatusOf } from "../sub-agents/status.ts";
import { applyPlan } from "./rewrite.ts";
import { TextPlan, textAt } from "./text-plan.ts";

/** A round is repeated when a conversation has passed something on meanwhile, which may have held the text. */
const MAX_ROUNDS = 20;

/** The holders' work that is under way, which a command and the outbox both wait for. */
const finishing = new WeakMap<Conversation, Promise<void>>();

declare module "../../kernel/commands/command.ts" {
  // A parent and a child send these to each other. `from` is the id of the conversation that asks.
  interface Commands {
    findText: [{ text?: string; from: string }, { holder?: string }];
    redactAsHolder: [{ text: string }, Record<string, never>];
    redactOnward: [{ text: string; from: string }, { found: boolean }];
  }
}

export const FAMILY_COMMANDS: CommandDefinitions<"findText" | "redactAsHolder" | "redactOnward"> = {
  findText: {
    access: "internal",
    async run(child, { text, from }) {
      // A fork names the children of its source, which are not its own.
      return child.log.state.lineage?.parent === from ? { holder: await findHolder(child, text) } : {};
    },
  },
  redactAsHolder: {
    access: "internal",
    async run(holder, { text }, { user }) {
      await redactFrom(holder, new TextPlan(holder, text), user);
      return {};
    },
  },
  redactOnward: {
    access: "internal",
    async run(conversation, { text, from }, { user }) {
      const { log } = conversation;
      const isFamily = log.state.lineage?.parent === from || childrenOf(log).some(({ child }) => child === from);
      if (!isFamily || !exists(log.state)) return { found: false };
      const result = await redactWithRelatives(conversation, new TextPlan(conversation, text), user, from);
      await sendStatus(conversation);
      return result;
    },
  },
};

/** Redacts the text in `root` and all its descendants. */
export async function redactFamily(root: Conversation, text: string, user: User): Promise<{ found: boolean }> {
  const plan = new TextPlan(root, text);
  // By itself a conversation needs no pointer, because one transaction does it all.
  if (!root.log.state.hasChildren) return redactWithRelatives(root, plan, user);
  const holder = await findHolder(root, text, plan);
  if (holder === undefined) return redactWithRelatives(root, plan, user);
  if (holder === root.host.conversationId) await redactFrom(root, plan, user);
  else await callConversation(root, holder, "redactAsHolder", { text }, user);
  return { found: true };
}

/**
 * The highest conversation from here down that has the whole text. It first finishes every redaction that an earlier
 * crash has left there, since another rewrite would move the text from under its pointer.
 */
async function findHolder(
  conversation: Conversation,
  text: string | undefined,
  plan = text === undefined ? undefined : new TextPlan(conversation, text),
): Promise<string | undefined> {
  const { log, host } = conversation;
  await finishRedaction(conversation);
  await plan?.catchUp();
  let holder = plan?.pointer && host.conversationId;
  for (const { child } of childrenOf(log)) {
    const input = { text: holder === undefined ? text : undefined, from: host.conversationId };
    const below = await callConversation(conversation, child, "findText", input);
    holder ??= below.holder;
  }
  return holder;
}

async function redactFrom(holder: Conversation, given: TextPlan, user: User): Promise<void> {
  const { log } = holder;
  await finishRedaction(holder);
  // An earlier redaction that has been finished since may have moved the text.
  const plan = given.rewrittenAtSeq === log.rewrittenAtSeq ? given : new TextPlan(holder, given.text);
  await plan.catchUp();
  const { pointer } = plan;
  if (!pointer) return void (await redactWithRelatives(holder, plan, user));
  log.append([
    { type: "DeliveryOwed", id: `redact:${log.state.seq}`, errand: { kind: "redact", pointer, by: user.id } },
  ]);
  const finished = finishRedaction(holder, plan);
  holder.advance();
  await finished;
}

/** Carries out the redaction that is in the outbox, if one is, or waits for it if it is under way. */
export function finishRedaction(holder: Conversation, plan?: TextPlan): Promise<void> | undefined {
  const delivery = holder.log.state.outbox.find(({ kind }) => kind === "redact");
  if (delivery?.kind !== "redact" || finishing.has(holder)) return finishing.get(holder);
  const finish = async (): Promise<void> => {
    await holder.log.commit();
    const text = plan?.text ?? (await textAt(holder, delivery.pointer));
    if (text !== undefined) await redactWithRelatives(holder, plan ?? new TextPlan(holder, text), { id: delivery.by });
    else
      holder.log.append([
        { type: "DeliverySettled", id: delivery.id, delivered: false, cause: "Its file has expired." },
      ]);
  };
  const finished = finish().finally(() => finishing.delete(holder));
  finishing.set(holder, finished);
  return finished;
}

/**
 * Redacts the conversations next to this one, other than `from`, and then this one. Until then this one could hand the
 * text to one that is already done: to a new child in its task, or to the parent in its status. That takes another round.
 */
async function redactWithRelatives(
  conversation: Conversation,
  plan: TextPlan,
  user: User,
  from?: string,
): Promise<{ found: boolean }> {
  const { log, host } = conversation;
  const { state } = log;
  const parent = state.lineage?.parent === from ? undefined : state.lineage?.parent;
  const done = new Set([from]);
  const childrenLeft = (): ReturnType<typeof childrenOf> => childrenOf(log).filter(({ child }) => !done.has(child));
  let found = false;
  const passOn = async (id: string): Promise<void> => {
    const input = { text: plan.text, from: host.conversationId };
    if ((await callConversation(conversation, id, "redactOnward", input, user)).found) found = true;
  };
  for (let round = 0; round < MAX_ROUNDS; round++) {
    for (const { child, toolCallId } of childrenLeft()) {
      // A child that has not yet fetched its task would do so after its redaction. Starting it twice does no harm.
      if (jobAtWork(state, toolCallId))
        await callConversation(conversation, child, "startChild", { parent: host.conversationId, toolCallId });
      await passOn(child);
      done.add(child);
    }
    const { seq } = state;
    if (parent !== undefined) {
      await sendStatus(conversation);
      await passOn(parent);
    }
    const isReady = (): boolean =>
      childrenLeft().length === 0 && (parent === undefined || !hasWordsForParentAfter(conversation, seq));
    const here = await applyPlan(conversation, plan, user, isReady);
    if (here) return { found: found || here.found };
  }
  throw new TurnlogError(
    "unavailable",
    "The conversation's sub-agents are too busy to be redacted. Send the request again.",
  );
}

/** If a status is on its way to the parent, this delivers a newer one, after which the parent ignores the older. */
async function sendStatus(child: Conversation): Promise<void> {
  const { lineage, outbox } = child.log.state;
  if (lineage && outbox.some(({ kind }) => kind === "news"))
    await callConversation(child, lineage.parent, "news", await childStatusOf(child.log, lineage));
}

/** A child's status carries text only in a call that waits, or in the outcome of a child that has finished. */
function hasWordsForParentAfter({ log }: Conversation, seq: number): boolean {
  for (const event of eventsAfter(log, seq)) {
    const { type } = event.desc;
    if (isStopping(event) || type === "ToolCallPending" || type === "ToolCallFinished") return true;
  }
  return false;
}
