// How a parent names its children, and how the conversations of a family call each other.

import { TurnlogError } from "../../common/error.ts";
import { digest } from "../../common/json.ts";
import type { CommandName, Input, Output } from "../../kernel/commands/command.ts";
import type { User } from "../../kernel/events/values.ts";
import type { Host } from "../../kernel/host.ts";
import type { Log } from "../../kernel/log/log.ts";
import { eventsAfter } from "../../kernel/log/read.ts";
import type { Runtime } from "../../kernel/runtime.ts";

const CHILD_ID = /^sub~[\w-]{24}$/;
/** This is longer than a child may take to admit its task. */
const CALL_TIMEOUT_MS = 150_000;

/** The id of the child for a call. It is the same after a restart, and cannot be guessed. */
export async function childIdOf({ host, log }: Runtime, toolCallId: string): Promise<string> {
  const hash = await digest([host.conversationId, log.state.mark, toolCallId]);
  return `sub~${hash.replaceAll("+", "-").replaceAll("/", "_")}`;
}

export function isChildId(conversationId: string): boolean {
  return CHILD_ID.test(conversationId);
}

/** Every child that the log names, including those of replies that were discarded. */
export function childrenOf(log: Log): { child: string; toolCallId: string }[] {
  const children: ReturnType<typeof childrenOf> = [];
  for (const { desc } of log.state.hasChildren ? eventsAfter(log, 0) : []) {
    if (desc.type === "ToolCallSuspended" && desc.child !== undefined)
      children.push({ child: desc.child, toolCallId: desc.toolCallId });
  }
  return children;
}

export function conversationsOf({ conversations }: Host): NonNullable<Host["conversations"]> {
  if (conversations) return conversations;
  throw new TurnlogError(
    "misconfigured",
    "agentTool needs `conversations` on your ConversationObject, set to that class's own binding (in a test, use testConversation).",
  );
}

/** Runs a command in another conversation of the same owner. */
export function callConversation<V extends CommandName>(
  { host, log }: Runtime,
  id: string,
  verb: V,
  input: Input<V>,
  user?: User,
): Promise<Output<V>> {
  const error = (): Error =>
    new TurnlogError("unavailable", "A sub-agent's conversation, or its parent, did not answer.");
  return log.life.race(conversationsOf(host)(id)(verb, input, user), { timeoutMs: CALL_TIMEOUT_MS, error });
}
