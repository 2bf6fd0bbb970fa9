// Repairs any history into the shape that strict servers accept. Filler messages are inserted, and messages are not
// merged, so that each request remains a prefix of the next. A message that needs no repair keeps its identity.

import { isRecord, parseJson } from "../common/json.ts";
import { MAX_TOOL_NAME_CHARS } from "../common/limits.ts";
import { asNotice } from "../common/text.ts";
import { type AssistantMessage, attachmentsOf, type ModelMessage, type ToolCall } from "../kernel/events/values.ts";
import { nameOf } from "./attachments.ts";
import { memoize } from "./memoize.ts";
import type { Model } from "./model.ts";

type Recipient = Pick<Model, "takesResultFiles" | "isOrigin">;

const AFTER_RESULTS: ModelMessage = { role: "assistant", content: "(I have the tool results.)", toolCalls: [] };
const AFTER_USER: ModelMessage = { role: "assistant", content: "(No reply yet.)", toolCalls: [] };
const CONTINUE: ModelMessage = { role: "user", content: "(Continue.)" };
const EMPTY: ModelMessage = { role: "user", content: "(An empty message.)" };
const NO_OUTPUT = "(No output.)";
const ONLY_FILES = "(The output is in the attached files.)";
const NOT_THE_USER = "(These files are the output of the tool calls above. The user did not send them.)";
const NO_RESULT = "(The result is not available.)";

/** Repairs a history for `model`. This runs for every request, so each message's repair is cached. */
export function repairHistory(messages: readonly ModelMessage[], model: Recipient = {}): ModelMessage[] {
  const firstOther = messages.findIndex(({ role }) => role !== "system");
  const start = firstOther < 0 ? messages.length : firstOther;
  const history = joinInstructions(messages.slice(0, start));
  // Servers' chat templates require user messages and replies to alternate. They do not count replies that have calls.
  let last: ModelMessage["role"] | "paused" = "assistant";
  for (let at = start; at < messages.length; at++) {
    const given = messages[at];
    // Tool results are added together with their call, below. Providers refuse a result that has no call.
    if (!given || given.role === "tool") continue;
    const { message, isBlank } = repaired(given);
    if (isBlank && !(hasProviderPart(message) && isFromModel(message, model))) continue;
    if (message.role !== "assistant") {
      if (last === "tool" || last === "user") history.push(last === "tool" ? AFTER_RESULTS : AFTER_USER);
      history.push(message);
      last = "user";
      continue;
    }
    if (last === "assistant") history.push(CONTINUE);
    history.push(message);
    last = message.paused && isFromModel(message, model) ? "paused" : "assistant";
    if (message.toolCalls.length === 0) continue;
    const results = resultsOf(message, messages, at + 1);
    for (const next of model.takesResultFiles ? results : withFilesAfter(results)) {
      history.push(next);
      last = next.role;
    }
  }
  if (last === "assistant") history.push(CONTINUE);
  return history;
}

/**
 * The indexes of the messages in a repaired history that get a cache mark, in order. There are at most four. Anthropic
 * searches only 20 blocks back from a mark for an earlier cache entry, so the last message of the previous request gets
 * its own mark. That message is just before the last reply or, if the request got no reply, just before the filler that
 * replaces the reply.
 */
export function cacheMarks(messages: readonly ModelMessage[]): number[] {
  const isFiller = (message: ModelMessage): boolean => message === AFTER_RESULTS || message === AFTER_USER;
  const marks = [
    messages[0]?.role === "system" ? 0 : -1,
    messages.findLastIndex((message) => message.role === "assistant" && !isFiller(message)) - 1,
    messages.findLastIndex((message) => message.role === "assistant") - 1,
    messages.length - 1,
  ];
  return [...new Set(marks)].filter((index) => index >= 0);
}

/** Joins the leading system messages, because chat templates accept only one system message, at the start. */
function joinInstructions(leading: ModelMessage[]): ModelMessage[] {
  const nonBlank = leading.filter(hasText);
  return nonBlank.length > 1
    ? [{ role: "system", content: nonBlank.map(({ content }) => content).join("\n\n") }]
    : nonBlank;
}

/** Finds one result for each call, in the order of the calls, among the messages before the next reply. */
function resultsOf({ toolCalls }: AssistantMessage, messages: readonly ModelMessage[], from: number): ModelMessage[] {
  return toolCalls.map(({ id, name }, index) => {
    const isResult = (message: ModelMessage): boolean => message.role === "tool" && message.toolCallId === id;
    const samePosition = messages[from + index];
    if (samePosition && isResult(samePosition)) return repaired(samePosition).message;
    for (let at = from; at < messages.length && messages[at]?.role !== "assistant"; at++) {
      const message = messages[at];
      if (message && isResult(message)) return repaired(message).message;
    }
    return { role: "tool", toolCallId: id, name, content: NO_RESULT };
  });
}

/** Moves the results' files into a user message after the results, for APIs that accept files only from the user. */
function withFilesAfter(results: ModelMessage[]): ModelMessage[] {
  if (results.every((result) => attachmentsOf(result).length === 0)) return results;
  const lines = [NOT_THE_USER];
  const bare = results.map((result): ModelMessage => {
    if (result.role !== "tool" || !result.attachments?.length) return result;
    const { attachments, ...rest } = result;
    lines.push(`From ${result.name}: ${attachments.map(nameOf).join(", ")}`);
    return rest;
  });
  const attachments = results.flatMap(attachmentsOf);
  return [...bare, AFTER_RESULTS, { role: "user", content: lines.join("\n"), attachments }];
}

/**
 * The repairs that depend on one message alone. `isBlank` marks a system message or reply with no text and no calls.
 */
const repaired = memoize((given: ModelMessage) => ({
  message: repair(given),
  isBlank: (given.role === "system" || (given.role === "assistant" && given.toolCalls.length === 0)) && !hasText(given),
}));

function repair(message: ModelMessage): ModelMessage {
  switch (message.role) {
    case "system":
      return { role: "user", content: asNotice(message.content) };
    case "user":
      return hasText(message) || message.attachments?.length ? message : EMPTY;
    case "assistant": {
      const toolCalls = message.toolCalls.map(repairCall);
      return toolCalls.every((call, index) => call === message.toolCalls[index]) ? message : { ...message, toolCalls };
    }
    case "tool": {
      const name = repairName(message.name);
      const filler = message.attachments?.length ? ONLY_FILES : NO_OUTPUT;
      const content = hasText(message) ? message.content : filler;
      return name === message.name && content === message.content ? message : { ...message, name, content };
    }
  }
}

function repairCall(call: ToolCall): ToolCall {
  const name = repairName(call.name);
  const isObject = isRecord(parseJson(call.arguments));
  return name === call.name && isObject ? call : { ...call, name, arguments: isObject ? call.arguments : "{}" };
}

function repairName(name: string): string {
  return name.slice(0, MAX_TOOL_NAME_CHARS).replace(/[^\w-]/g, "_") || "unnamed";
}

function hasText({ content }: ModelMessage): boolean {
  return /\S/.test(content);
}

function hasProviderPart(message: ModelMessage): boolean {
  return message.role === "assistant" && !!message.parts?.some(({ kind }) => kind === "provider");
}

function isFromModel(message: ModelMessage, model: Recipient): boolean {
  const state = message.role === "assistant" ? message.providerState : undefined;
  return state !== undefined && model.isOrigin?.(state.origin) === true;
}
