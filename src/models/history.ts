// Any history, put into the shape that strict servers take. Messages are added, not merged, so that a request stays the
// start of the next, and one that needs no repair keeps its identity.

import { isRecord, parseJson } from "../common/json.ts";
import { asNotice } from "../common/text.ts";
import { type AssistantMessage, attachmentsOf, type ModelMessage, type ToolCall } from "../events/values.ts";
import { nameOf } from "./attachments.ts";
import type { Model } from "./model.ts";

type Result = Extract<ModelMessage, { role: "tool" }>;

const AFTER_RESULTS: ModelMessage = { role: "assistant", content: "(I have the tool results.)", toolCalls: [] };
const AFTER_USER: ModelMessage = { role: "assistant", content: "(No reply yet.)", toolCalls: [] };
const GO_ON: ModelMessage = { role: "user", content: "(Continue.)" };
const EMPTY: ModelMessage = { role: "user", content: "(An empty message.)" };
const NO_OUTPUT = "(No output.)";
const ONLY_FILES = "(The output is in the attached files.)";
const NOT_THE_USER = "(These files are the output of the tool calls above. The user did not send them.)";
const NO_RESULT = "(The result is not available.)";
const MAX_NAME_CHARS = 64;

const repairs = new WeakMap<ModelMessage, ModelMessage>();

export function repairHistory(
  messages: readonly ModelMessage[],
  model: Pick<Model, "takesResultFiles" | "isOrigin"> = {},
): ModelMessage[] {
  const firstOther = messages.findIndex(({ role }) => role !== "system");
  const start = firstOther < 0 ? messages.length : firstOther;
  const history = instructions(messages.slice(0, start));
  const isOwn = (message: ModelMessage): boolean =>
    message.role === "assistant" && !!message.providerState && !!model.isOrigin?.(message.providerState.origin);
  // Templates count only users' messages and replies without calls, and those two must take turns.
  let last: ModelMessage["role"] | "paused" = "assistant";
  for (let at = start; at < messages.length; at++) {
    const given = messages[at];
    // A result goes in with its call. One that has none would be refused.
    if (!given || given.role === "tool") continue;
    if (isBlank(given) && given.role !== "user" && !hasCalls(given) && !(hasProviderPart(given) && isOwn(given)))
      continue;
    const message = repaired(given);
    if (message.role === "assistant") {
      if (last === "assistant") history.push(GO_ON);
      const results = resultsOf(message, messages, at + 1);
      history.push(message, ...(model.takesResultFiles ? results : withFilesAfter(results)));
    } else {
      if (last === "tool" || last === "user") history.push(last === "tool" ? AFTER_RESULTS : AFTER_USER);
      history.push(message);
    }
    const end = history.at(-1) ?? message;
    last = end.role === "assistant" && end.paused && isOwn(end) ? "paused" : end.role;
  }
  if (last === "assistant") history.push(GO_ON);
  return history;
}

/** Whether a repair added this reply, which no model wrote. */
export function isStandIn(message: ModelMessage): boolean {
  return message === AFTER_RESULTS || message === AFTER_USER;
}

/** Templates take one system message, and only as the first. */
function instructions(leading: ModelMessage[]): ModelMessage[] {
  const said = leading.filter((message) => !isBlank(message));
  return said.length > 1 ? [{ role: "system", content: said.map(({ content }) => content).join("\n\n") }] : said;
}

/** One result for each call, in the calls' order, from among the messages before the next reply. */
function resultsOf({ toolCalls }: AssistantMessage, messages: readonly ModelMessage[], from: number): ModelMessage[] {
  return toolCalls.map(({ id, name }, index) => {
    const answers = (message: ModelMessage | undefined): message is Result =>
      message?.role === "tool" && message.toolCallId === id;
    const usual = messages[from + index];
    if (answers(usual)) return repaired(usual);
    for (let at = from; at < messages.length && messages[at]?.role !== "assistant"; at++) {
      const message = messages[at];
      if (answers(message)) return repaired(message);
    }
    return { role: "tool", toolCallId: id, name, content: NO_RESULT };
  });
}

/** For an API that takes files only from the user. */
function withFilesAfter(results: ModelMessage[]): ModelMessage[] {
  const origins: string[] = [];
  const bare = results.map((result): ModelMessage => {
    if (result.role !== "tool" || !result.attachments?.length) return result;
    const { attachments, ...rest } = result;
    origins.push(`From ${result.name}: ${attachments.map(nameOf).join(", ")}`);
    return rest;
  });
  if (origins.length === 0) return results;
  const content = [NOT_THE_USER, ...origins].join("\n");
  return [...bare, AFTER_RESULTS, { role: "user", content, attachments: results.flatMap(attachmentsOf) }];
}

function repaired(message: ModelMessage): ModelMessage {
  let known = repairs.get(message);
  if (!known) {
    known = repair(message);
    repairs.set(message, known);
  }
  return known;
}

function repair(message: ModelMessage): ModelMessage {
  switch (message.role) {
    case "system":
      return { role: "user", content: asNotice(message.content) };
    case "user":
      return isBlank(message) && !message.attachments?.length ? EMPTY : message;
    case "assistant": {
      const toolCalls = message.toolCalls.map(repairCall);
      return toolCalls.every((call, index) => call === message.toolCalls[index]) ? message : { ...message, toolCalls };
    }
    case "tool": {
      const name = repairName(message.name);
      const standIn = message.attachments?.length ? ONLY_FILES : NO_OUTPUT;
      const content = isBlank(message) ? standIn : message.content;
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
  return name.slice(0, MAX_NAME_CHARS).replace(/[^\w-]/g, "_") || "unnamed";
}

function isBlank({ content }: ModelMessage): boolean {
  return !/\S/.test(content);
}

function hasProviderPart(message: ModelMessage): boolean {
  return message.role === "assistant" && !!message.parts?.some(({ kind }) => kind === "provider");
}

function hasCalls(message: ModelMessage): boolean {
  return message.role === "assistant" && message.toolCalls.length > 0;
}
