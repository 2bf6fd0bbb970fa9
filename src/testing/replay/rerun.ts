// Running today's agent in place of one recorded phase.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { isStopping } from "../../kernel/events/event.ts";
import type { Desc, EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { NO_USAGE, payloadOf, usageSince } from "../../kernel/events/values.ts";
import { prepareMessage } from "../../kernel/inbox/message.ts";
import { apply } from "../../kernel/log/fold.ts";
import { askedOf } from "../../kernel/log/requests.ts";
import { findJob } from "../../kernel/log/state.ts";
import { ModelError, type ReplyEnd, type ReplySink } from "../../models/model.ts";
import {
  callDifferences,
  type Difference,
  difference,
  endingsOf,
  replyDifferences,
  requestDifferences,
  storeDifferences,
} from "./compare.ts";
import { copyOfState, recordedOutcome, type Sandbox, type Stubs, type Trial } from "./sandbox.ts";
import { descsOf, type Segment, settledCallId, startOf } from "./segments.ts";

/** What today's agent did in place of a segment. */
interface RerunResult {
  differences: Difference[];
  /** The next segment's stop or ending was this one's doing, so there is nothing left to enter. */
  isLast: boolean;
}

/** The log has a message as `onUserMessage` left it. Its digest shows whether that is also how it was sent. */
export async function rerunMessage(sandbox: Sandbox, segment: Segment): Promise<RerunResult> {
  const [queued] = descsOf(segment.events, "MessageQueued");
  if (!queued || !sandbox.agent.hooks.has("userMessage"))
    return { differences: storeDifferences(segment.events, [], []), isLast: false };
  const { messageId: id, kind, at, cron, timeZone, user = { id: "" } } = queued;
  const held = { ...payloadOf(queued), ...(queued.body && { body: queued.body }) };
  const trial = sandbox.startTrial(startOf(segment), { call() {} });
  const sent = { id, kind, at, cron, timeZone, user, held };
  const prepared = await refusalOr(() =>
    prepareMessage(trial.conversation, sent, new Lifetime(trial.conversation.log.life), { assertRoom() {} }),
  );
  const what = `The verdict of onUserMessage on ${JSON.stringify(id)}`;
  let differences: Difference[] = [];
  if (prepared instanceof TurnlogError)
    differences = difference("hook", what, "accepted", `refused: ${prepared.message}`);
  else if (prepared?.ending) differences = difference("hook", what, "accepted", prepared.ending);
  else if (prepared && prepared.queued.digest === queued.digest) {
    prepared.phase?.finish([], id);
    const [was, is] = [queued, prepared.queued].map((desc) => ({ ...payloadOf(desc), stop: desc.stop }));
    differences = [...difference("hook", what, was, is), ...storeDifferences(segment.events, trial.events, [])];
  }
  trial.end();
  return { differences: trial.neededUnrecordedData ? [] : differences, isLast: false };
}

/** What today's agent did from a segment's start, until it had that segment's outcome or went another way. */
interface Run {
  events: StoredEvent[];
  /** It had the outcome. */
  isDone: boolean;
  /** The calls whose handlers it asked for. */
  handled: Set<string>;
  /** Where it went that the log has no answer from. */
  reached?: "the model" | "a handler";
  trial: Trial;
}

/** `concurrent` is what others appended since the turn's event before it. */
export async function rerunPhase(sandbox: Sandbox, segment: Segment, concurrent: StoredEvent[]): Promise<RerunResult> {
  const { kind, events, next } = segment;
  if (wasEndedExternally(events)) return { differences: [], isLast: true };
  const run = await runPhase(sandbox, segment);
  const differences = compareRequests(sandbox, segment, run, concurrent);
  if (run.trial.neededUnrecordedData) return { differences, isLast: false };
  // A cancel keeps what there is of a reply, before its hooks have run.
  if (kind === "step" && next && wasEndedExternally(next.events) && startOf(next) === (events.at(-1)?.seq ?? 0) + 1)
    return { differences, isLast: true };

  const [reply, gotReply] = [events, run.events].map((some) => descsOf(some, "AssistantMessage")[0]);
  if (reply && gotReply) differences.push(...replyDifferences(sandbox.agent, reply, gotReply));
  if (kind === "calls") differences.push(...callDifferences(sandbox.agent, events, run.events, run.handled));
  differences.push(...compareContinuation(sandbox, segment, run, concurrent));

  differences.push(...compareWrites(sandbox, segment, run, concurrent));

  const isStopped = has(run.events, "StopRequested") || (segment.stop !== undefined && run.handled.size > 0);
  return { differences, isLast: (run.events.some(isStopping) || isStopped) && (kind !== "hook" || run.isDone) };
}

/** The log does not tell a hook's writes from those of a handler, a summary or a request that failed. */
function onlyHooksWrote({ kind, events }: Segment, run: Run): boolean {
  if (kind === "hook" && !run.isDone) return true;
  if (kind !== "step") return kind !== "calls" && !run.reached;
  const wasPlain =
    !has(events, "StepRetried") &&
    !descsOf(events, "AssistantMessage")[0]?.revised &&
    !descsOf(events, "ContextPruned").some(({ summary }) => summary);
  return wasPlain && run.isDone && !run.events.some(isStopping);
}

function compareWrites(sandbox: Sandbox, segment: Segment, run: Run, concurrent: StoredEvent[]): Difference[] {
  if (!onlyHooksWrote(segment, run)) return [];
  const written = run.isDone || segment.kind === "ending" ? run.events : [];
  // `onBeforeRequest` does not run, so a write that is missing may have been its own.
  const mayLack = sandbox.skipsBeforeRequest && has(segment.events, "TokenCounted");
  return storeDifferences(segment.events, written, concurrent).filter(({ got }) => !mayLack || got !== undefined);
}

async function runPhase(sandbox: Sandbox, segment: Segment): Promise<Run> {
  const { kind, events } = segment;
  const [reply] = descsOf(events, "AssistantMessage");
  const settledBy = (id: string): EventDesc | undefined => events.find(({ desc }) => settledCallId(desc) === id)?.desc;
  const awaited = new Set(events.map(({ desc }) => settledCallId(desc)).filter(Boolean));
  const isOutcome = (desc: EventDesc): boolean => {
    if (kind === "calls") return awaited.delete(settledCallId(desc)) && awaited.size === 0;
    if (kind === "hook") return desc.type === "HookRan" && desc.hook === descsOf(events, "HookRan")[0]?.hook;
    return kind === "step" ? desc.type === "AssistantMessage" : kind === "repair" && "repair" in desc;
  };
  const stubs: Stubs = {
    budget: descsOf(events, "TokenCounted")[0]?.budget,
    summary: descsOf(events, "ContextPruned").at(-1)?.summary,
    async generate(_, sink) {
      if (reply?.usage) return streamReply(reply, sink);
      run.reached = "the model";
      // The recorded request may have been turned away, and a hook have ended the turn for that.
      throw new ModelError("provider_auth", "The log has no reply here.", { refused: true });
    },
    call({ id }, context) {
      const desc = settledBy(id);
      run.handled.add(id);
      if (desc?.type === "ToolCallSuspended") return context.suspend();
      if (kind === "calls") return desc?.type === "PostToolCall" ? recordedOutcome(desc) : null;
      run.reached = "a handler";
      return trial.end();
    },
    appended({ desc }) {
      if (!isOutcome(desc)) return;
      run.isDone = true;
      // The rest of its batch follows in this tick.
      queueMicrotask(() => trial.end());
    },
  };
  const trial = sandbox.startTrial(startOf(segment), stubs, (state) => {
    // It is no restart that takes these up.
    for (const call of state.calls) if (!findJob(state, call.toolCall.id) && !call.early) call.started = undefined;
    if (state.turn) state.turn.restarts = 0;
    // What came a moment too late for the recorded turn is too late for this one.
    const joined = descsOf(events, "MessageUnqueued").map(({ messageId }) => messageId);
    if (kind === "step" || endingsOf(events)[0]?.reason === "completed" || has(events, "TokenCounted"))
      state.queue = state.queue.filter(({ messageId }) => joined.includes(messageId));
  });
  const run: Run = { events: trial.events, isDone: false, handled: new Set(), trial };
  await trial.runTurn();
  trial.end();
  return run;
}

function compareRequests(sandbox: Sandbox, segment: Segment, run: Run, concurrent: StoredEvent[]): Difference[] {
  const [was, is] = [segment.events, run.events].map((events) => {
    if (!has(events, "TokenCounted")) return undefined;
    const state = copyOfState(sandbox.state);
    for (const event of events) {
      if (event.desc.type === "AssistantMessage") return { asked: askedOf(state, event.desc), reply: event.desc };
      apply(state, event, run.trial.conversation.log);
    }
    return { asked: askedOf(state, {}) };
  });
  if (!was || !is) return [];
  // Only a reply stores how its request was fitted, and what a provider's refusal did to that cannot be played.
  const wasRefused = descsOf(segment.events, "StepRetried").some(
    ({ cause, searching }) => searching || /overflow|file_lost/.test(cause),
  );
  const isRaced = concurrent.some(({ desc, seq }) => desc.type === "StoreChanged" && seq > startOf(segment));
  return requestDifferences(
    was.asked,
    is.asked,
    Boolean(was.reply && is.reply) && !was.reply?.without && !wasRefused && !isRaced,
  );
}

const OUTCOMES = {
  message: "a message",
  step: "a reply",
  calls: "results of calls",
  hook: "the next phase",
  repair: "a repair of `output`",
  ending: "its end",
};

/** Whether today's turn goes on, stops or ends where the recorded one did. */
function compareContinuation(sandbox: Sandbox, segment: Segment, run: Run, concurrent: StoredEvent[]): Difference[] {
  const { kind, events, next, stop } = segment;
  const [ending] = endingsOf(events);
  const gotEnding = endingsOf(run.events).find(({ error }) => !run.reached || error !== "provider_auth");
  const [gotStop] = descsOf(run.events, "StopRequested");
  if (run.isDone) {
    // A hook can stop or end the turn in the same breath as its phase.
    if (gotStop)
      return difference("hook", "The stop that a hook asks for", stop && { detail: stop.detail }, {
        detail: gotStop.detail,
      });
    return gotEnding ? difference("ending", "The turn's end", endingsOf(next?.events ?? [])[0], gotEnding) : [];
  }
  // A hook that is gone is missed only for its writes.
  if (kind === "hook" && !descsOf(events, "HookRan").some(({ hook }) => sandbox.agent.hooks.has(hook))) return [];
  if (kind === "ending" && run.reached && wentAsFar(sandbox, events, run.reached)) return [];
  // The steering that this step was for has been withdrawn.
  const wasWithdrawn = concurrent.some(({ desc }) => desc.type === "MessageUnqueued" && desc.withdrawn);
  const hadCompleted = kind === "ending" && ending?.reason === "completed";
  if (wasWithdrawn && !hadCompleted && gotEnding?.reason === "completed") return [];
  const got = gotEnding ?? `goes on${run.reached ? ` to ${run.reached}` : ""}`;
  return difference(
    ending || gotEnding ? "ending" : "hook",
    "What comes next in the turn",
    ending ?? OUTCOMES[kind],
    got,
  );
}

/** Whether it was no decision of the agent that ended the turn here. */
function wasEndedExternally(events: StoredEvent[]): boolean {
  const [{ reason, error } = {}] = endingsOf(events);
  return (
    reason === "cancelled" ||
    error === "restart_limit" ||
    error === "timeout" ||
    descsOf(events, "StopRequested").some(({ refused }) => refused)
  );
}

/** Whether the recorded turn too got to a provider or a handler, and ended there. */
function wentAsFar(
  { state: { calls, turn }, skipsBeforeRequest }: Sandbox,
  events: StoredEvent[],
  reached: Run["reached"],
): boolean {
  if (reached === "a handler")
    return has(events, "PreToolCall") || calls.some((call) => call.started && !call.resultSeq);
  const last = events.filter(isStopping).at(-1)?.desc;
  const hasSpent = last && usageSince(last.usage, turn?.usage ?? NO_USAGE) !== undefined;
  return (
    has(events, "TokenCounted") &&
    (skipsBeforeRequest || last?.type === "Failed" || hasSpent || has(events, "StepRetried"))
  );
}

async function streamReply(reply: Desc<"AssistantMessage">, sink: ReplySink): Promise<ReplyEnd> {
  const { reasoning, content, toolCalls, usage, finishReason } = reply;
  if (reasoning) await sink.delta({ kind: "reasoning", content: reasoning });
  if (content) await sink.delta({ kind: "text", content });
  for (const [index, call] of toolCalls.entries())
    await sink.delta({ kind: "toolCall", index, name: call.name, content: call.arguments });
  if (usage) sink.usage(usage);
  return { finishReason };
}

function has(events: StoredEvent[], type: EventDesc["type"]): boolean {
  return events.some(({ desc }) => desc.type === type);
}
