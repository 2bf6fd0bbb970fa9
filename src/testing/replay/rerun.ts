// Reruns one recorded phase with the current agent, and compares the two.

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
import { forgetNestedCalls } from "./nested.ts";
import { copyOfState, recordedOutcome, type Sandbox, type Stubs, type Trial } from "./sandbox.ts";
import { descsOf, type Segment, settledCallId, startOf } from "./segments.ts";

/** How the current agent differed from a segment. */
interface RerunResult {
  differences: Difference[];
  /** Set if this phase caused the stop or the ending in the next segment, so the turn has nothing left to rerun. */
  isLast: boolean;
}

/** The log has the message as `onUserMessage` left it. Its digest shows whether the user sent it in that form. */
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

/** What the current agent did from a segment's start, until it reached the segment's outcome or diverged. */
interface Run {
  events: StoredEvent[];
  /** Whether the agent reached the segment's outcome. */
  isDone: boolean;
  /** The ids of the calls whose handlers the agent tried to run. */
  handled: Set<string>;
  /** Set if the agent needed a reply or a result that the log does not have. */
  reached?: "the model" | "a handler";
  trial: Trial;
}

/** `concurrent` has the events that came from outside the turn since its last event before the segment. */
export async function rerunPhase(sandbox: Sandbox, segment: Segment, concurrent: StoredEvent[]): Promise<RerunResult> {
  const { kind, events, next } = segment;
  if (wasEndedExternally(events)) return { differences: [], isLast: true };
  const run = await runPhase(sandbox, segment);
  const differences = compareRequests(sandbox, segment, run, concurrent);
  if (run.trial.neededUnrecordedData) return { differences, isLast: false };
  // A cancel stores the partial reply without running its hooks.
  if (kind === "step" && next && wasEndedExternally(next.events) && startOf(next) === (events.at(-1)?.seq ?? 0) + 1)
    return { differences, isLast: true };

  const [reply, gotReply] = [events, run.events].map((some) => descsOf(some, "AssistantMessage")[0]);
  if (reply && gotReply) differences.push(...replyDifferences(sandbox.agent, reply, gotReply));
  // A turn may end while a handler waits for its nested calls. The verdict on that call still counts.
  if (kind === "calls" || run.reached === "a handler")
    differences.push(...callDifferences(sandbox.agent, events, run.events, run.handled));
  differences.push(...compareContinuation(sandbox, segment, run, concurrent));

  differences.push(...compareWrites(sandbox, segment, run, concurrent));

  const isStopped = has(run.events, "StopRequested") || (segment.stop !== undefined && run.handled.size > 0);
  return { differences, isLast: (run.events.some(isStopping) || isStopped) && (kind !== "hook" || run.isDone) };
}

/**
 * Whether only hooks can have written to stores. The log does not distinguish their writes from those of a handler, a
 * summary or a failed request.
 */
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
  // `onBeforeRequest` does not run, so a missing write may be one that this hook made.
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
    prepared: descsOf(events, "FilesPrepared"),
    summary: descsOf(events, "ContextPruned").at(-1)?.summary,
    async generate(_, sink) {
      if (reply?.usage) return streamReply(reply, sink);
      run.reached = "the model";
      // In the recording, the provider may have refused the request, and a hook may have ended the turn because of
      // that.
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
      // The rest of the event's batch is appended in this tick.
      queueMicrotask(() => trial.end());
    },
  };
  const trial = sandbox.startTrial(startOf(segment), stubs, (state) => {
    if (kind !== "hook") forgetNestedCalls(state);
    // An answer that came while the recorded hook ran must not start its handler before the hook.
    else for (const { released } of state.calls) if (released) released.isWoken = undefined;
    // Clear `started`, or the turn would treat these calls as interrupted by a restart.
    for (const call of state.calls)
      if (!findJob(state, call.toolCall.id) && !call.early && !call.released) call.started = undefined;
    if (state.turn) state.turn.restarts = 0;
    // A message that arrived too late to join the recorded turn must not join this one.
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
  // Only a reply records how its request was fitted, and the changes after a provider's refusal cannot be replayed.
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

/** Compares whether the turn continues, stops or ends at this point. */
function compareContinuation(sandbox: Sandbox, segment: Segment, run: Run, concurrent: StoredEvent[]): Difference[] {
  const { kind, events, next, stop } = segment;
  const [ending] = endingsOf(events);
  const gotEnding = endingsOf(run.events).find(({ error }) => !run.reached || error !== "provider_auth");
  const [gotStop] = descsOf(run.events, "StopRequested");
  if (run.isDone) {
    // A hook can stop or end the turn in the same commit as its phase's outcome.
    if (gotStop)
      return difference("hook", "The stop that a hook asks for", stop && { detail: stop.detail }, {
        detail: gotStop.detail,
      });
    return gotEnding ? difference("ending", "The turn's end", endingsOf(next?.events ?? [])[0], gotEnding) : [];
  }
  // A hook that has been removed counts as a difference only through its missing writes.
  if (kind === "hook" && !descsOf(events, "HookRan").some(({ hook }) => sandbox.agent.hooks.has(hook))) return [];
  if (kind === "ending" && run.reached && wentAsFar(sandbox, events, run.reached)) return [];
  // The steering message that this step answered has been withdrawn.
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

/** Whether something other than the agent's decision ended the turn here. */
function wasEndedExternally(events: StoredEvent[]): boolean {
  const [{ reason, error } = {}] = endingsOf(events);
  return (
    reason === "cancelled" ||
    error === "restart_limit" ||
    error === "timeout" ||
    descsOf(events, "StopRequested").some(({ refused }) => refused)
  );
}

/** Whether the recorded turn also reached a provider or a handler, and ended there. */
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
