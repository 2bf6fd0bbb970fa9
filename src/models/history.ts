// Any history, put into the shape that strict servers take. Messages are added, not merged, so that a request stays the
// start of the next, and one that needs no repair keeps its identity.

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
const GO_ON: ModelMessage = { role: "user", content: "(Continue.)" };
const EMPTY: ModelMessage = { role: "user", content: "(An empty message.)" };
const NO_OUTPUT = "(No output.)";
const ONLY_FILES = "(The output is in the attached files.)";
const NOT_THE_USER = "(These files are the output of the tool calls above. The user did not send them.)";
const NO_RESULT = "(The result is not available.)";

/** This runs for every request, so a message that it has seen before costs one look-up. */
export function repairHistory(messages: readonly ModelMessage[], model: Recipient = {}): ModelMessage[] {
  const firstOther = messages.findIndex(({ role }) => role !== "system");
  const start = firstOther < 0 ? messages.length : firstOther;
  const history = instructions(messages.slice(0, start));
  // Servers' chat templates count only users' messages and replies without calls, and those two must take turns.
  let last: ModelMessage["role"] | "paused" = "assistant";
  for (let at = start; at < messages.length; at++) {
    const given = messages[at];
    // A result goes in with its call. One that has none would be refused.
    if (!given || given.role === "tool") continue;
    const { message, isBlank } = repaired(given);
    if (isBlank && !(hasProviderPart(message) && isOwn(message, model))) continue;
    if (message.role !== "assistant") {
      if (last === "tool" || last === "user") history.push(last === "tool" ? AFTER_RESULTS : AFTER_USER);
      history.push(message);
      last = "user";
      continue;
    }
    if (last === "assistant") history.push(GO_ON);
    history.push(message);
    last = message.paused && isOwn(message, model) ? "paused" : "assistant";
    if (message.toolCalls.length === 0) continue;
    const results = resultsOf(message, messages, at + 1);
    for (const next of model.takesResultFiles ? results : withFilesAfter(results)) {
      history.push(next);
      last = next.role;
    }
  }
  if (last === "assistant") history.push(GO_ON);
  return history;
}

/**
 * The indexes, in order, of the messages in a repaired history whose ends get a cache mark. There are at most four.
 * Anthropic looks for an earlier entry only 20 blocks back from a mark, so the end of the previous request has its own:
 * that is just before the last reply or, if the request got none, before the message that stands in for one.
 */
export function cacheMarks(messages: readonly ModelMessage[]): number[] {
  const isStandIn = (message: ModelMessage): boolean => message === AFTER_RESULTS || message === AFTER_USER;
  const marks = [
    messages[0]?.role === "system" ? 0 : -1,
    messages.findLastIndex((message) => message.role === "assistant" && !isStandIn(message)) - 1,
    messages.findLastIndex((message) => message.role === "assistant") - 1,
    messages.length - 1,
  ];
  return [...new Set(marks)].filter((index) => index >= 0);
}

/** Chat templates take one system message, and only as the first. */
function instructions(leading: ModelMessage[]): ModelMessage[] {
  const said = leading.filter(hasWords);
  return said.length > 1 ? [{ role: "system", content: said.map(({ content }) => content).join("\n\n") }] : said;
}

/** One result for each call, in the calls' order, from among the messages before the next reply. */
function resultsOf({ toolCalls }: AssistantMessage, messages: readonly ModelMessage[], from: number): ModelMessage[] {
  return toolCalls.map(({ id, name }, index) => {
    const answers = (message: ModelMessage): boolean => message.role === "tool" && message.toolCallId === id;
    const usual = messages[from + index];
    if (usual && answers(usual)) return repaired(usual).message;
    for (let at = from; at < messages.length && messages[at]?.role !== "assistant"; at++) {
      const message = messages[at];
      if (message && answers(message)) return repaired(message).message;
    }
    return { role: "tool", toolCallId: id, name, content: NO_RESULT };
  });
}

/** For an API that takes files only from the user. */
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

/** All that can be told from one message alone. `isBlank` is for instructions or a reply with no words and no calls. */
const repaired = memoize((given: ModelMessage) => ({
  message: repair(given),
  isBlank:
    (given.role === "system" || (given.role === "assistant" && given.toolCalls.length === 0)) && !hasWords(given),
}));

function repair(message: ModelMessage): ModelMessage {
  switch (message.role) {
    case "system":
      return { role: "user", content: asNotice(message.content) };
    case "user":
      return hasWords(message) || message.attachments?.length ? message : EMPTY;
    case "assistant": {
      const toolCalls = message.toolCalls.map(repairCall);
      return toolCalls.every((call, index) => call === message.toolCalls[index]) ? message : { ...message, toolCalls };
    }
    case "tool": {
      const name = repairName(message.name);
      const standIn = message.attachments?.length ? ONLY_FILES : NO_OUTPUT;
      const content = hasWords(message) ? message.content : standIn;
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

function hasWords({ content }: ModelMessage): boolean {
  return /\S/.test(content);
}

function hasProviderPart(message: ModelMessage): boolean {
  return message.role === "assistant" && !!message.parts?.some(({ kind }) => kind === "provider");
}

function isOwn(message: ModelMessage, model: Recipient): boolean {
  const state = message.role === "assistant" ? message.providerState : undefined;
  return state !== undefined && model.isOrigin?.(state.origin) === true;
}
