// Passing a reply through the agent's output filters.
import type { Definition, OutputFilter } from "../../definition/definition.ts";
import type { Desc } from "../../events/schema.ts";
import type { DeltaStream } from "../../log/feed.ts";
import { revised, withoutReasoningState } from "../../models/reply.ts";

type Deltas = Pick<DeltaStream, "add" | "flush">;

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
