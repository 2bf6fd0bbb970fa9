// Checking appended messages, and turning them into events.

import { describeLimit } from "../../common/amounts.ts";
import { TurnlogError } from "../../common/error.ts";
import { isRecord } from "../../common/json.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { type AgentLimits, COMMIT_CHARS, MAX_ATTACHMENTS } from "../../common/limits.ts";
import { cutWithMark } from "../../common/text.ts";
import type { Caller } from "../../kernel/commands/command.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { Definition } from "../../kernel/definition/definition.ts";
import { keptMarkOf } from "../../kernel/definition/tool.ts";
import { closedCallEvents } from "../../kernel/ending.ts";
import { epochMs, saysSomething } from "../../kernel/events/inputs.ts";
import { checkId, withId } from "../../kernel/events/parse.ts";
import { REDACTED } from "../../kernel/events/redaction.ts";
import type { EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { parsedArguments, TOOL_NAME, TOOL_NAME_RULE, type ToolCall, type User } from "../../kernel/events/values.ts";
import { duringArrival } from "../../kernel/files.ts";
import { assertUnused } from "../../kernel/inbox/ids.ts";
import { readCommit } from "../../kernel/log/format.ts";
import { turnKey } from "../../kernel/log/journal.ts";
import type { Log, PlacedEvent } from "../../kernel/log/log.ts";
import { boundWindow } from "../../kernel/turn/fit.ts";
import { newToolCallId } from "../../models/reply.ts";
import type { AppendInput } from "./input.ts";

type Given = AppendInput["messages"][number];

export function append(
  conversation: Conversation,
  { messages }: AppendInput,
  { user }: Caller,
): Promise<{ ids: string[] }> {
  return conversation.inbox.admit({ kind: "command", user, held: {} }, () =>
    duringArrival((arrival) => store(conversation, messages, user, arrival)),
  );
}

async function store(
  conversation: Conversation,
  messages: Given[],
  user: User,
  arrival: Lifetime,
): Promise<{ ids: string[] }> {
  const { log, files } = conversation;
  const agent = await conversation.loadAgent();
  const withIds = messages.map(withId);
  const groups = unknownOf(log, groupsOf(withIds, agent.limits));
  const ids = withIds.map(({ id }) => id);
  if (groups.length === 0) return { ids };
  assertBetweenTurns(log);
  const fresh = groups.flat();
  // All messages are checked before any is stored, so that most refusals write nothing.
  for (const message of fresh) {
    message.attachments &&= files.check(message.attachments, user);
    files.assertSendable(message.attachments ?? []);
  }
  await conversation.registration.registerEarly(fresh.find(({ role }) => role === "user")?.content);
  for (const message of fresh) message.attachments &&= await files.move(message.attachments, user, { arrival });
  assertBetweenTurns(log);
  for (const { id, role } of fresh) if (role !== "tool") assertUnused(log, id);
  // Nothing is awaited from here on, so these commits are one transaction.
  log.append([{ type: "Appended", by: user.id }, ...closedCallEvents(log.state, "a person took over")]);
  for (const group of groups) {
    log.append(eventsOf(group, agent));
    if (log.stagedChars < COMMIT_CHARS) continue;
    log.append(boundWindow(agent, log.state.window));
    void log.commit();
  }
  log.append(boundWindow(agent, log.state.window));
  return { ids };
}

function assertBetweenTurns({ state }: Log): void {
  if (state.turn)
    throw new TurnlogError("conflict", "A turn is running: wait for its end, cancel it, or pause the conversation.");
}

type Group = (Given & { id: string })[];

/** Groups each message with the results of its calls. It throws for a history that no provider would accept. */
function groupsOf(messages: Group, { maxWindowChars }: AgentLimits): Group[] {
  const groups: Group[] = [];
  const ids = new Set<string>();
  let open = new Set<string>();
  let askedAt = 0;
  const refusal = (index: number, why: string): TurnlogError =>
    new TurnlogError("invalid_request", `messages.${index}: ${why}.`);
  const assertAnswered = (): void => {
    const [id] = open;
    if (id !== undefined)
      throw refusal(askedAt, `its call ${JSON.stringify(id)} needs a "tool" message with its result, right after it`);
  };
  for (const [index, message] of messages.entries()) {
    const { id, role, content, toolCallId, attachments } = message;
    const calls = message.toolCalls ?? [];
    if (ids.has(checkId(`messages.${index}.id`, id))) throw refusal(index, "an earlier message has the same id");
    ids.add(id);
    if (content.length > maxWindowChars)
      throw refusal(index, `it is longer than ${describeLimit("maxWindowChars", maxWindowChars)}`);
    if ((attachments?.length ?? 0) > (role === "assistant" ? 0 : MAX_ATTACHMENTS))
      throw refusal(
        index,
        `a user's or a tool's message has at most ${MAX_ATTACHMENTS} attachments, and a reply has none`,
      );
    if (role !== "assistant" && calls.length > 0) throw refusal(index, "only an assistant's message has toolCalls");
    if (role === "tool") {
      if (!open.delete(toolCallId ?? ""))
        throw refusal(index, "its toolCallId names no open call of the assistant's message before it");
      groups.at(-1)?.push(message);
      continue;
    }
    assertAnswered();
    if (calls.length === 0 && !saysSomething({ content, attachments: attachments ?? [] }))
      throw refusal(index, "it is blank");
    for (const { name, arguments: given } of calls) {
      if (!TOOL_NAME.test(name)) throw refusal(index, `a call needs a name of ${TOOL_NAME_RULE}`);
      if (typeof given === "string" && !isRecord(parsedArguments({ arguments: given })))
        throw refusal(index, `the arguments of ${name} are not a JSON object`);
    }
    [open, askedAt] = [new Set(calls.map((call) => call.id)), index];
    if (open.size < calls.length) throw refusal(index, "two of its calls have the same id");
    groups.push([message]);
  }
  assertAnswered();
  return groups;
}

/** Leaves out the messages that have been appended before. */
function unknownOf(log: Log, groups: Group[]): Group[] {
  let commit: StoredEvent[] = [];
  return groups.filter(([message]) => {
    const seq = message && log.find(turnKey(message.id));
    if (seq === undefined) return true;
    const at = (): EventDesc | undefined => commit[seq - (commit[0]?.seq ?? 0)]?.desc;
    if (!at()) commit = readCommit(log, seq)?.events ?? [];
    const desc = at();
    // A redacted message cannot be compared, and an import that runs again must not fail on it.
    const isSame =
      desc &&
      "appended" in desc &&
      (desc.content === message?.content || desc.content.includes(REDACTED)) &&
      (desc.type === "UserMessage") === (message?.role === "user");
    if (isSame) return false;
    throw new TurnlogError("conflict", `The id ${JSON.stringify(message?.id)} was already used for another message.`);
  });
}

function eventsOf(group: Group, agent: Definition): PlacedEvent[] {
  const calls = new Map<string, ToolCall>();
  return group.flatMap(({ id, role, content, toolCalls, toolCallId, ...message }): PlacedEvent | [] => {
    const at = { id, created: message.created == null ? undefined : epochMs(message.created) };
    const said = { content, author: message.author ?? undefined, appended: true };
    const attachments = message.attachments?.length ? message.attachments : undefined;
    if (role === "user") return { ...at, desc: { type: "UserMessage", ...said, messageId: id, attachments } };
    if (role === "tool") {
      const toolCall = calls.get(toolCallId ?? "");
      if (!toolCall) return [];
      const rendered = cutWithMark(content, agent.limits.maxRenderedChars);
      const kept = keptMarkOf(agent.fixedTool(toolCall.name), parsedArguments(toolCall));
      return { ...at, desc: { type: "PostToolCall", toolCall, result: content, rendered, attachments, kept } };
    }
    for (const { id: given, name, arguments: value } of toolCalls ?? []) {
      const text = typeof value === "string" ? value.trim() || "{}" : JSON.stringify(value);
      // Providers refuse an id that they could not have made, or that comes twice.
      calls.set(given, { id: newToolCallId(), name, arguments: text });
    }
    const finishReason = calls.size > 0 ? "tool_calls" : "stop";
    return { ...at, desc: { type: "AssistantMessage", ...said, toolCalls: [...calls.values()], finishReason } };
  });
}
