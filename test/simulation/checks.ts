import assert from "node:assert/strict";
import { FEATURES } from "../../src/features/index.ts";
import { isStopping, type ModelMessage, type StoredEvent } from "../../src/index.ts";
import { privateView } from "../../src/kernel/events/privacy.ts";
import { apply } from "../../src/kernel/log/fold.ts";
import { Log } from "../../src/kernel/log/log.ts";
import { eventsAfter, visibleEventsBefore } from "../../src/kernel/log/read.ts";
import { emptyState, statusOf } from "../../src/kernel/log/state.ts";
import { checkLog } from "../../src/testing/index.ts";
import { descsOf } from "../support/events.ts";
import type { Era, World } from "./world.ts";

const plain = (value: unknown) => JSON.parse(JSON.stringify(value));
const assertUnique = (items: unknown[], what: string) =>
  assert.equal(new Set(items).size, items.length, `${what}: ${items}`);

/** What must hold once a history has come to rest. */
export function checkWorld(world: World): void {
  assert.ifError(world.faults[0]);
  for (const erased of world.eras.slice(0, -1)) {
    checkLog([...eventsAfter(erased.journal, 0)]);
    assert.equal(erased.seen, erased.seenAtErasure, "nothing starts after an erasure");
  }
  const { era } = world;
  const { journal, outside } = era;
  const events = [...eventsAfter(journal, 0)];
  checkLog(events);

  const folded = emptyState();
  for (const event of events) apply(folded, event, journal, FEATURES.reduce);
  const fromSnapshot = new Log(journal, { committed() {}, broke() {} }, { reducers: FEATURES.reduce }).state;
  assert.deepEqual(plain(fromSnapshot), plain(folded), "the fold from a snapshot equals the fold from the start");
  assert.deepEqual(plain(world.wake().log.state), plain(folded), "memory equals the log");
  assert.equal(statusOf(folded, Infinity), "idle", "nothing is left running, waiting or queued");
  for (const follower of era.followers)
    assert.deepEqual(plain(follower.events), events.map(privateView), "a follower gets the log, once and in order");
  checkRights(era, events);
  checkShelf(era, events);

  const stopped = events.filter(isStopping).map(({ turn }) => turn);
  const joined = new Map(
    events.filter(({ desc }) => desc.type === "MessageUnqueued").map(({ desc, turn }) => [desc.messageId, turn]),
  );
  const queued = descsOf(events, "MessageQueued");
  assertUnique(
    queued.map(({ messageId }) => messageId),
    "a message is admitted once",
  );
  for (const id of [
    ...era.acknowledged,
    ...queued.filter(({ kind }) => kind !== "diagnostics").map((desc) => desc.messageId),
  ]) {
    assert.equal(stopped.filter((turn) => turn === (joined.get(id) ?? id)).length, 1, `${id} has one stopping event`);
  }
  for (const turn of stopped) assert.ok(outside.turnEnds.includes(turn), `onTurnEnd heard of ${turn}`);

  const results = descsOf(events, "PostToolCall");
  const calls = descsOf(events, "AssistantMessage").flatMap(({ toolCalls }) => toolCalls);
  calls.push(...descsOf(events, "ToolCallRequested").map(({ toolCall }) => toolCall));
  assert.ok(!results.some(({ error }) => error?.includes("as it had before")), "a handler repeats its nested calls");
  assert.deepEqual(
    results.map(({ toolCall }) => toolCall.id).sort(),
    calls.map(({ id }) => id).sort(),
    "each call has one result",
  );
  const answers = descsOf(events, "ToolCallAnswered");
  assertUnique(
    answers.map(({ toolCallId }) => toolCallId),
    "the first answer wins",
  );
  // If a cancel overtakes an answer on its way back from a sub-agent, only the sub-agent's log has the answer.
  const passedDown = [...world.children.values()].flatMap((child) =>
    descsOf([...eventsAfter(child.journal, 0)], "ToolCallAnswered"),
  );
  for (const id of era.answered)
    assert.ok(
      [...answers, ...passedDown].some(({ toolCallId }) => toolCallId === id),
      "an acknowledged answer is stored",
    );

  const unrepeatable = outside.effects.filter(({ tool }) => ["write", "guarded", "throws"].includes(tool));
  assertUnique(
    unrepeatable.map(({ toolCallId }) => toolCallId),
    "no side effect happens twice",
  );
  // A read-only call may have run for a reply that was never stored.
  for (const { tool, toolCallId } of outside.effects.filter((effect) => !["read", "save"].includes(effect.tool))) {
    const result = results.find(({ toolCall }) => toolCall.id === toolCallId);
    assert.ok(result && result.code !== "not_run", "the log never denies a side effect");
    if (tool === "guarded")
      assert.ok(
        answers.some((answer) => answer.toolCallId === toolCallId && answer.approved),
        "approved first",
      );
  }
  assertUnique(
    queued.map(({ content }) => content).filter((content) => content.startsWith("from ")),
    "a tool schedules once",
  );

  const marks = descsOf(events, "StoreChanged").findLast(({ name }) => name === "marks")?.value ?? [];
  assertUnique(marks, "stores count once");
  for (const { toolCall, result } of results) {
    if (result !== undefined && !/dynamic|job|child|question/i.test(toolCall.name))
      assert.ok(marks.includes(`ran ${toolCall.id}`), "a result has its writes");
  }
  for (const { messageId, kind, content, job } of queued) {
    if (!job && kind !== "diagnostics" && content !== "")
      assert.ok(marks.includes(`admitted ${messageId}`), "a message has its writes");
  }
  for (const { turn, desc } of events) {
    if (desc.type !== "PostConversation" || desc.reason !== "completed") continue;
    for (const own of events.filter(
      (event) => event.turn === turn && event.desc.type === "PostToolCall" && event.desc.result,
    )) {
      if (own.desc.toolCall.name !== "question")
        assert.ok(marks.includes(`after ${own.desc.toolCall.id}`), "a completed turn has run onAfterToolCall");
    }
    assert.ok(marks.includes(`step ${turn} 1`), "a completed turn has run onAfterStep");
  }

  // Only pruning, going back or a search for what is refused may change what an earlier request had.
  const breaks = /"(Rewound|Pruned|ContextPruned|searching|context_overflow)"/.test(JSON.stringify(events));
  // A request may leave before its commit, so after a crash the provider may have seen more than the log has.
  if (world.script.contextWindow > 500 && !breaks && world.crashes.every(({ written }) => written === true))
    for (const [index, { messages }] of outside.requests.entries()) {
      const next = outside.requests[index + 1]?.messages ?? messages;
      // A real message takes the place of the words that stood in for one.
      const kept = messages.at(-1)?.content === "(Continue.)" ? messages.slice(0, -1) : messages;
      assert.equal(
        JSON.stringify(next.slice(0, kept.length)),
        JSON.stringify(kept),
        "a request is the one before, and more",
      );
    }
  for (const { messages } of outside.requests) checkPairing(messages);
}

function checkRights({ journal, outside }: Era, events: StoredEvent[]): void {
  const authorOf = (content: string) => content.split(" ").at(-1);
  const starts = events.filter(({ desc }) => desc.type === "PreConversation");
  const userOf = (id: string) => starts.find(({ turn }) => turn === id)?.desc.user.id;
  const visibleAt = (seq: number) => [...visibleEventsBefore(journal, seq)];
  for (const { desc, turn, seq } of events) {
    if (desc.type === "UserMessage" && !desc.job)
      assert.equal(authorOf(desc.content), userOf(turn), "words run as their author");
    if (desc.type !== "Rewound") continue;
    for (const passed of visibleAt(seq - 1).filter(
      (event) => event.desc.type === "UserMessage" && !event.desc.job && event.seq >= desc.toSeq,
    )) {
      assert.equal(authorOf(passed.desc.content), userOf(turn), "nobody goes back to or past another's words");
    }
  }
  for (const { user, turn } of outside.runs) assert.equal(user, userOf(turn) ?? user, "hooks run as the turn's user");
  const notices = (some: StoredEvent[]) =>
    descsOf(some, "Diagnostics")
      .filter(({ repair, loop, scheduled, aboutSeq }) => !repair && !loop && !scheduled && aboutSeq === undefined)
      .map(({ content }) => content)
      .sort();
  assert.deepEqual(notices(visibleAt(events.length)), [...new Set(notices(events))], "a notice stays, once");
}

function checkShelf({ put }: Era, events: StoredEvent[]): void {
  const writes = descsOf(events, "StoreChanged").filter(({ name }) => name === "shelf");
  for (const [index, { value, by }] of writes.entries()) {
    if (!by) assert.deepEqual(value.slice(0, -1), writes[index - 1]?.value ?? [], "a write builds on the one before");
  }
  const saved = descsOf(events, "PostToolCall").filter(({ toolCall, result }) => toolCall.name === "save" && result);
  for (const id of [...put, ...saved.map(({ toolCall }) => toolCall.id)])
    assert.ok(
      writes.some(({ value }) => value.at(-1) === id),
      "an acknowledged write is stored",
    );
}

function checkPairing(messages: readonly ModelMessage[]): void {
  let open: string[] = [];
  for (const message of messages) {
    if (message.role === "tool") assert.equal(message.toolCallId, open.shift(), "results follow their calls, in order");
    else assert.deepEqual(open, [], "every call has its result");
    if (message.role === "assistant") open = message.toolCalls.map(({ id }) => id);
  }
  assert.deepEqual(open, [], "the last calls have their results");
}
