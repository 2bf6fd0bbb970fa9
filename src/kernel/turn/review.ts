// Passes a reply through `onAiMessage` and the output filters.

import * as z from "zod";
import { clone } from "../../common/json.ts";
import { newToolCallId, partsOf, revised, withoutReasoningState } from "../../models/reply.ts";
import type { Definition, TextFormat } from "../definition/definition.ts";
import type { AiMessage, ReplyPayload, SuppliedMessage } from "../definition/hooks.ts";
import type { Desc } from "../events/schema.ts";
import { type AssistantMessage, type FinishReason, NO_USAGE, ToolCall } from "../events/values.ts";
import type { DeltaStream } from "../log/feed.ts";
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

/** Receives a reply's deltas. Only the first call of `end` counts. */
export interface Deltas extends Pick<DeltaStream, "add"> {
  /** Adds the text that the output filters were holding back. */
  end?(isCut: boolean): void;
}

/** Filters deltas as they stream. The text is one stream and the reasoning another, even if their deltas alternate. */
export function filteredDeltas(deltas: DeltaStream, agent: Definition): Deltas {
  if (agent.filters.length === 0) return deltas;
  const streams = new Map([
    ["reasoning", agent.filterStream("plain")],
    ["text", agent.filterStream(agent.replyFormat)],
  ]);
  let hasEnded = false;
  return {
    add({ kind, content }, call) {
      if (!hasEnded) deltas.add({ kind, content: streams.get(kind)?.push(content) ?? content }, call);
    },
    end(isCut) {
      if (hasEnded) return;
      hasEnded = true;
      for (const [kind, stream] of streams) deltas.add({ kind, content: stream.end(isCut) }, undefined);
    },
  };
}

/** Applies the output filters to a whole reply. `isCut` means that the model did not finish the reply. */
export function filteredReply(
  reply: Desc<"AssistantMessage">,
  agent: Definition,
  isCut: boolean,
): Desc<"AssistantMessage"> {
  if (agent.filters.length === 0) return reply;
  const clean = (text: string, format: TextFormat = "plain"): string => agent.filtered(text, format, isCut);
  const { type, content, toolCalls, reasoning, providerState, parts, ...rest } = reply;
  const given = { role: "assistant", content, toolCalls, reasoning, providerState, parts } as const;
  const words = { content: clean(content, agent.replyFormat), toolCalls, reasoning: reasoning && clean(reasoning) };
  if (words.content === content && words.reasoning === reasoning) return reply;
  const message = revised(withCleanInterim(given, agent), words);
  // A provider may repeat the text in its opaque fields. If the filters match there, those fields are dropped.
  const opaque = [message.providerState, ...(message.parts ?? [])];
  const isClean = (value: unknown): boolean =>
    typeof value === "string"
      ? clean(value) === value && clean(value, agent.replyFormat) === value
      : typeof value !== "object" || Object.values(value ?? {}).every(isClean);
  const { role: _role, ...kept } = isClean(opaque) ? message : withoutReasoningState(message);
  return { type, ...kept, ...rest, revised: true };
}

/**
 * Filters the interim text, which the model wrote before its final answer. `revised` merges the parts that change
 * together, so filtering both at once would make the interim text part of the text that `output` is parsed from.
 */
function withCleanInterim(message: AssistantMessage, agent: Definition): AssistantMessage {
  const texts = partsOf(message).flatMap((part) => (part.kind === "text" ? part : []));
  const interim = texts.slice(0, texts.findLastIndex((part) => part.interim) + 1);
  const interimText = interim.map((part) => part.content).join("");
  const content = agent.filtered(interimText, agent.replyFormat, false) + message.content.slice(interimText.length);
  return revised(message, { ...message, content });
}
