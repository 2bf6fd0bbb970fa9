// What `onAiMessage` and the output filters make of a reply.

import * as z from "zod";
import { clone } from "../../common/json.ts";
import type { Definition, OutputFilter } from "../../definition/definition.ts";
import type { AiMessage, ReplyPayload, SuppliedMessage } from "../../definition/hooks.ts";
import type { Desc } from "../../events/schema.ts";
import { NO_USAGE, ToolCall } from "../../events/values.ts";
import type { DeltaStream } from "../../log/feed.ts";
import { newToolCallId, revised, withoutReasoningState } from "../../models/reply.ts";
import type { Phase } from "../phase.ts";
import type { Turn } from "./turn.ts";

const Supplied = z.object({
  content: z.string(),
  toolCalls: z.array(ToolCall.partial({ id: true })).default([]),
  reasoning: z.string().optional(),
});

/** A hook's message, checked. A call keeps its id only if that is one of `ours`, and only once. */
function checkedMessage(message: SuppliedMessage, ours: ToolCall[]): AiMessage {
  const { toolCalls, ...rest } = Supplied.parse(message);
  const ids = new Set(ours.map(({ id }) => id));
  return {
    ...rest,
    toolCalls: toolCalls.map(({ id = "", ...call }) => ({ id: ids.delete(id) ? id : newToolCallId(), ...call })),
  };
}

/** The whole reply as `onAiMessage` leaves it. */
export async function reviewed(turn: Turn, phase: Phase, reply: ReplyPayload): Promise<AiMessage> {
  if (!turn.agent.hooks.has("aiMessage")) return reply.message;
  const { message } = await phase.hook("aiMessage", clone(reply), (returned, payload) => {
    payload.message = checkedMessage({ toolCalls: payload.message.toolCalls, ...returned }, payload.message.toolCalls);
  });
  return checkedMessage(message, reply.message.toolCalls);
}

/** A hook's message, in place of a reply of the model. */
export async function injectedReply(
  turn: Turn,
  phase: Phase,
  supplied: SuppliedMessage | string,
): Promise<Desc<"AssistantMessage">> {
  const given = checkedMessage(typeof supplied === "string" ? { content: supplied } : supplied, []);
  const finishReason = given.toolCalls.length > 0 ? "tool_calls" : "stop";
  const message = await reviewed(turn, phase, { message: given, finishReason, usage: NO_USAGE });
  return filteredReply({ type: "AssistantMessage", ...message, finishReason }, turn.agent);
}

export type Deltas = Pick<DeltaStream, "add" | "flush">;

export function filteredDeltas(deltas: Deltas, filters: readonly OutputFilter[]): Deltas {
  return filters.reduceRight((next, filter) => {
    const streams = { text: filter.stream(), reasoning: filter.stream() };
    let kind: keyof typeof streams | undefined;
    // What is held back comes before the next part.
    const letOut = (): void => {
      if (kind) next.add({ kind, content: streams[kind]("", true) }, undefined);
      kind = undefined;
    };
    return {
      add(delta, call) {
        if (delta.kind !== kind) letOut();
        if (delta.kind !== "text" && delta.kind !== "reasoning") return next.add(delta, call);
        kind = delta.kind;
        next.add({ kind, content: streams[kind](delta.content, false) }, undefined);
      },
      flush() {
        letOut();
        next.flush();
      },
    };
  }, deltas);
}

export function filteredReply(reply: Desc<"AssistantMessage">, agent: Definition): Desc<"AssistantMessage"> {
  if (agent.filters.length === 0) return reply;
  const clean = (text: string): string => agent.filtered(text);
  const { type, content, toolCalls, reasoning, providerState, parts, ...rest } = reply;
  const given = { role: "assistant", content, toolCalls, reasoning, providerState, parts } as const;
  const words = { content: clean(content), toolCalls, reasoning: reasoning && clean(reasoning) };
  if (words.content === content && words.reasoning === reasoning) return reply;
  const message = revised(given, words);
  // A provider may repeat the words in fields that are not known to quote them.
  const opaque = [message.providerState, ...(message.parts ?? [])];
  const isClean = (value: unknown): boolean =>
    typeof value === "string"
      ? clean(value) === value
      : typeof value !== "object" || Object.values(value ?? {}).every(isClean);
  const { role: _role, ...kept } = isClean(opaque) ? message : withoutReasoningState(message);
  return { type, ...kept, ...rest, revised: true };
}
