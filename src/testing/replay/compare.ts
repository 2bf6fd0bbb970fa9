// Describes where the current agent differs from the log.

import { canonicalText, type Json } from "../../common/json.ts";
import type { Definition } from "../../kernel/definition/definition.ts";
import { isStopping } from "../../kernel/events/event.ts";
import { REDACTED } from "../../kernel/events/redaction.ts";
import type { Desc, StoredEvent } from "../../kernel/events/schema.ts";
import type { ToolSpec } from "../../kernel/events/values.ts";
import { type Asked, firstDifference } from "../../kernel/log/requests.ts";
import type { TurnResult } from "../../kernel/log/result.ts";
import { descsOf, isInterrupted } from "./segments.ts";

/** What differs between the log and the current agent. */
export type DivergenceKind = "instructions" | "tools" | "messages" | "hook" | "store" | "ending" | "calls";

/** One difference. `expected` is from the log, `got` is from the current agent, and `message` describes both. */
export interface Difference {
  kind: DivergenceKind;
  expected: unknown;
  got: unknown;
  message: string;
}

const SHOWN_CHARS = 160;

export function difference(kind: DivergenceKind, what: string, expected: unknown, got: unknown): Difference[] {
  const [was = "", is = ""] = [expected, got].map((value) => (value === undefined ? "nothing" : canonicalText(value)));
  if (was === is) return [];
  let same = 0;
  while (was[same] === is[same]) same++;
  const from = Math.max(0, same - SHOWN_CHARS / 4);
  const shown = (text: string): string =>
    `${from > 0 ? "…" : ""}${text.slice(from, from + SHOWN_CHARS)}${text.length > from + SHOWN_CHARS ? "…" : ""}`;
  return [{ kind, expected, got, message: `${what}: the log has ${shown(was)}, and today's agent ${shown(is)}` }];
}

/**
 * The store writes that differ. A store that was written concurrently is skipped, because the agent may have read it
 * before or after that write.
 */
export function storeDifferences(
  recorded: StoredEvent[],
  today: StoredEvent[],
  concurrent: StoredEvent[],
): Difference[] {
  const [was, is] = [recorded, today].map(
    (events) => new Map(descsOf(events, "StoreChanged").map(({ name, value }) => [name, value])),
  );
  const raced = new Set(descsOf(concurrent, "StoreChanged").map(({ name }) => name));
  return [...new Set([...(was?.keys() ?? []), ...(is?.keys() ?? [])])].flatMap((name) =>
    raced.has(name) ? [] : difference("store", `What is written to the store "${name}"`, was?.get(name), is?.get(name)),
  );
}

interface Ended {
  reason: TurnResult["reason"];
  detail?: string;
  output?: Json;
  error?: string;
  pending?: string[];
}

export function endingsOf(events: StoredEvent[]): Ended[] {
  const pending = descsOf(events, "ToolCallPending").map(
    ({ toolCall, kind }) => `${kind}: ${toolCall.name} ${toolCall.arguments}`,
  );
  return events.filter(isStopping).map(({ desc }) =>
    desc.type === "Failed"
      ? { reason: "failed", error: desc.error.code }
      : {
          reason: desc.reason,
          detail: desc.detail,
          output: desc.output,
          pending: pending.length > 0 ? pending : undefined,
        },
  );
}

export function requestDifferences(was: Asked, is: Asked, withMessages: boolean): Difference[] {
  const names = new Set([...was.tools, ...is.tools].map(({ name }) => name));
  const named = ({ tools }: Asked, name: string): ToolSpec | undefined => tools.find((tool) => tool.name === name);
  const differences = [
    ...difference("instructions", "The instructions", was.prompt, is.prompt),
    ...[...names].flatMap((name) => difference("tools", `The tool "${name}"`, named(was, name), named(is, name))),
  ];
  if (!withMessages) return differences;
  const [longer, other] = was.messages.length < is.messages.length ? [is, was] : [was, is];
  const at = firstDifference(longer.messages, other.messages);
  if (at >= 0)
    return [
      ...differences,
      ...difference("messages", `Message ${at + 1} of the request`, was.messages[at], is.messages[at]),
    ];
  // A redaction removes the digest, and leaves only that there was an edit.
  if (was.edited === REDACTED && is.edited !== undefined) return differences;
  const edit = ({ edited }: Asked): string => (edited === undefined ? "no edit" : `an edit with the digest ${edited}`);
  return [
    ...differences,
    ...difference("messages", "What onBeforeModelInvocation makes of the request", edit(was), edit(is)),
  ];
}

export function replyDifferences(
  { hooks, outputFilter }: Definition,
  was: Desc<"AssistantMessage">,
  is: Desc<"AssistantMessage">,
): Difference[] {
  // The model's original reply is not stored, so the hooks cannot be run on it again.
  if (was.revised) {
    const mayRevise = hooks.has("aiMessage") || hooks.has("modelInvocation") || outputFilter !== undefined;
    return difference("hook", "Whether a hook changes the reply", true, mayRevise);
  }
  const [expected, got] = [was, is].map(({ content, reasoning, toolCalls, usage }) => ({
    from: usage ? "the model" : "a hook",
    content,
    reasoning: reasoning || undefined,
    calls: toolCalls.map((call) => `${call.name} ${call.arguments}`),
  }));
  return difference("hook", "The reply", expected, got);
}

/** `handled` has the ids of the calls whose handlers the current agent tried to run. */
export function callDifferences(
  agent: Definition,
  recorded: StoredEvent[],
  today: StoredEvent[],
  handled: Set<string>,
): Difference[] {
  return [
    ...descsOf(recorded, "PreToolCall").flatMap((was) => verdictDifference(was, recorded, today, handled)),
    ...descsOf(recorded, "ToolCallSuspended").flatMap((was) => suspensionDifference(was, today)),
    ...descsOf(recorded, "PostToolCall").flatMap((was) => resultDifference(agent, was, today, handled)),
  ];
}

function verdictDifference(
  was: Desc<"PreToolCall">,
  recorded: StoredEvent[],
  today: StoredEvent[],
  handled: Set<string>,
): Difference[] {
  const { id, name } = was.toolCall;
  const is = descsOf(today, "PreToolCall").find(({ toolCall }) => toolCall.id === id);
  if (!is) return [];
  // Format 1 does not record whether a handler ran, so an equal result counts as a match.
  const result = resultIn(recorded, id);
  const mayBeUnmarked = is.skipped && !was.skipped && (result?.error !== undefined || !handled.has(id));
  if (mayBeUnmarked && result?.rendered === resultIn(today, id)?.rendered) return [];
  const [expected, got] = [was, is].map(({ toolCall, skipped }) => ({ arguments: toolCall.arguments, runs: !skipped }));
  return difference("hook", `The verdict on the call of ${name}`, expected, got);
}

function suspensionDifference(was: Desc<"ToolCallSuspended">, today: StoredEvent[]): Difference[] {
  const is = descsOf(today, "ToolCallSuspended").find(({ toolCallId }) => toolCallId === was.toolCallId);
  if (!is) return [];
  const [expected, got] = [was, is].map(({ background, brief }) => ({
    background,
    agent: brief?.agent,
    task: brief?.task,
  }));
  return difference("tools", "How a call is suspended", expected, got);
}

function resultDifference(
  { hooks }: Definition,
  was: Desc<"PostToolCall">,
  today: StoredEvent[],
  handled: Set<string>,
): Difference[] {
  const { id, name } = was.toolCall;
  if (was.revised)
    return difference("hook", `Whether a hook changes the result of ${name}`, true, hooks.has("toolCall"));
  const is = resultIn(today, id);
  if (!is || was.cut || (handled.has(id) && isInterrupted(was))) return [];
  const kind = is.revised || (is.code !== was.code && !handled.has(id)) ? "hook" : "messages";
  // A replay attaches no files and makes no nested calls, so the notes about those are left out of the comparison.
  const expected = was.rendered.replace(/\n(\[Not attached: |It had already made these calls ).*$/s, "");
  if (was.parent !== undefined)
    return difference(
      kind,
      `What the handler gets of the nested call of ${name}`,
      { result: was.result, error: was.error, rendered: expected },
      { result: is.result, error: is.error, rendered: is.rendered },
    );
  return difference(kind, `What the model reads of the call of ${name}`, expected, is.rendered);
}

function resultIn(events: StoredEvent[], id: string): Desc<"PostToolCall"> | undefined {
  return descsOf(events, "PostToolCall").find(({ toolCall }) => toolCall.id === id);
}
