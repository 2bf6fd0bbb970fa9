// Passes a reply through `onAiMessage` and the output filter.

import * as z from "zod";
import { clone } from "../../common/json.ts";
import { newToolCallId } from "../../models/reply.ts";
import type { Definition } from "../definition/definition.ts";
import type { AiMessage, ReplyPayload, SuppliedMessage } from "../definition/hooks.ts";
import type { Desc } from "../events/schema.ts";
import { type FinishReason, NO_USAGE, ToolCall } from "../events/values.ts";
import type { Phase } from "../phase/phase.ts";
import type { Turn } from "./turn.ts";

const Supplied = z.object({
  content: z.string(),
  toolCalls: z.array(ToolCall.partial({ id: true })).default([]),
  reasoning: z.string().optional(),
});

/** Validates a message from a hook. A call keeps its id only if the id is in `known` and is not a duplicate. */
function checkedMessage(message: SuppliedMessage, known: ToolCall[]): AiMessage {
  const { toolCalls, ...rest } = Supplied.parse(message);
  const ids = new Set(known.map(({ id }) => id));
  return {
    ...rest,
    toolCalls: toolCalls.map(({ id = "", ...call }) => ({ id: ids.delete(id) ? id : newToolCallId(), ...call })),
  };
}

/** Runs `onAiMessage`, and returns the reply with the hook's changes. */
export async function reviewed(turn: Turn, phase: Phase, reply: ReplyPayload): Promise<AiMessage> {
  if (!turn.agent.hooks.has("aiMessage")) return reply.message;
  const { message } = await phase.hook("aiMessage", clone(reply), (returned, payload) => {
    payload.message = checkedMessage({ toolCalls: payload.message.toolCalls, ...returned }, payload.message.toolCalls);
  });
  return checkedMessage(message, reply.message.toolCalls);
}

/** Builds the reply for a message that a hook supplied in place of a request to the model. */
export async function injectedReply(
  turn: Turn,
  phase: Phase,
  supplied: SuppliedMessage | string,
): Promise<Desc<"AssistantMessage">> {
  const given = checkedMessage(typeof supplied === "string" ? { content: supplied } : supplied, []);
  const finishReason = given.toolCalls.length > 0 ? "tool_calls" : "stop";
  const message = await reviewed(turn, phase, { message: given, finishReason, usage: NO_USAGE });
  return filteredReply({ type: "AssistantMessage", ...message, finishReason }, turn.agent, false);
}

/** Whether a reply that ended for this reason may have stopped in the middle of a word. */
export function isCutOff(finishReason: FinishReason | undefined): boolean {
  return finishReason !== "stop" && finishReason !== "tool_calls" && finishReason !== "paused";
}

/** Applies the agent's output filter, if it has one. `isCut` means that the model did not finish the reply. */
export function filteredReply(
  reply: Desc<"AssistantMessage">,
  agent: Definition,
  isCut: boolean,
): Desc<"AssistantMessage"> {
  return agent.outputFilter?.reply(reply, agent.replyFormat, isCut) ?? reply;
}
