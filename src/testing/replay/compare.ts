// Replaying one recorded phase, and saying where today's differs.

import { TurnlogError } from "../../common/error.ts";
import { canonicalText, type Json } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { prepareMessage, refusalOr } from "../../conversation/message.ts";
import type { Definition } from "../../definition/definition.ts";
import { isStopping } from "../../events/event.ts";
import type { Desc, StoredEvent } from "../../events/schema.ts";
import { NO_USAGE, payloadOf, type ToolSpec, usageSince } from "../../events/values.ts";
import { apply } from "../../log/fold.ts";
import type { TurnResult } from "../../log/pages.ts";
import { type Asked, askedOf, firstDifference } from "../../log/requests.ts";
import { findJob, type State } from "../../log/state.ts";
import type { ReplyEnd, ReplySink } from "../../models/model.ts";
import { descsOf, isInterrupted, landedId, type Segment, startOf } from "./segments.ts";
import { copyOfState, recordedOutcome, type Scene, type Stage } from "./stage.ts";

export type DivergenceKind = "instructions" | "tools" | "messages" | "hook" | "store" | "ending" | "calls";

/** `message` says it in a sentence. */
export interface Difference {
  kind: DivergenceKind;
  expected: unknown;
  got: unknown;
  message: string;
}

/** What today's agent did in place of a segment. */
export interface Played {
  differences: Difference[];
  /** The next segment's stop or ending was this one's doing, so there is nothing left to enter. */
  isLast: boolean;
}

const SHOWN_CHARS = 160;

export function difference(kind: DivergenceKind, what: string, expected: unknown, got: unknown): Difference[] {
  const [was, is] = [canonicalText(expected), canonicalText(got)];
  if (was === is) return [];
  let same = 0;
  while (was[same] === is[same]) same++;
  const from = Math.max(0, same - SHOWN_CHARS / 4);
  const shown = (text: string): string =>
    `${from > 0 ? "…" : ""}${text.slice(from, from + SHOWN_CHARS)}${text.length > from + SHOWN_CHARS ? "…" : ""}`;
  return [{ kind, expected, got, message: `${what}: the log has ${shown(was)}, and today's agent ${shown(is)}` }];
}

/** The writes that differ. A store that somebody else wrote meanwhile may have been read before or after that. */
function storeDifferences(recorded: StoredEvent[], today: StoredEvent[], foreign: StoredEvent[]): Difference[] {
  const [was, is] = [recorded, today].map(
    (events) => new Map(descsOf(events, "StoreChanged").map(({ name, value }) => [name, value])),
  );
  const raced = new Set(descsOf(foreign, "StoreChanged").map(({ name }) => name));
  return [...new Set([...(was?.keys() ?? []), ...(is?.keys() ?? [])])].flatMap((name) =>
    raced.has(name) ? [] : difference("store", `What is written to the store "${name}"`, was?.get(name), is?.get(name)),
  );
}

/** The log has a message as `onUserMessage` left it. Its digest shows whether that is also how it was sent. */
export async function playMessage(stage: Stage, segment: Segment): Promise<Played> {
  const [queued] = descsOf(segment.events, "MessageQueued");
  if (!queued || !stage.agent.hooks.has("userMessage"))
    return { differences: storeDifferences(segment.events, [], []), isLast: false };
  const { messageId: id, kind, at, cron, timeZone, user = { id: "" } } = queued;
  const held = { ...payloadOf(queued), ...(queued.body && { body: queued.body }) };
  const scene = stage.open(startOf(segment), { call() {} });
  const sent = { id, kind, at, cron, timeZone, user, held };
  const prepared = await refusalOr(() =>
    prepareMessage(scene, sent, new Lifetime(scene.log.life), { assertRoom() {} }),
  );
  const what = `The verdict of onUserMessage on ${JSON.stringify(id)}`;
  let differences: Difference[] = [];
  if (prepared instanceof TurnlogError)
    differences = difference("hook", what, "accepted", `refused: ${prepared.message}`);
  else if (prepared?.ending) differences = difference("hook", what, "accepted", prepared.ending);
  else if (prepared && prepared.queued.digest === queued.digest) {
    prepared.phase?.finish([], id);
    const [was, is] = [queued, prepared.queued].map((desc) => ({ ...payloadOf(desc), stop: desc.stop }));
    differences = [...difference("hook", what, was, is), ...storeDifferences(segment.events, scene.events, [])];
  }
  scene.end();
  return { differences, isLast: false };
}

/** `foreign` is what others appended since the turn's event before it. */
export async function playPhase(stage: Stage, segment: Segment, foreign: StoredEvent[]): Promise<Played> {
  const { kind, events } = segment;
  const [reply] = descsOf(events, "AssistantMessage");
  const [ending] = endingsOf(events);
  if (isFromOutside(events)) return { differences: [], isLast: true };
  const landings = new Map(
    events.flatMap(({ desc }) => (landedId(desc) === undefined ? [] : [[landedId(desc), desc] as const])).reverse(),
  );
  const unlanded = new Set(kind === "calls" ? landings.keys() : []);
  const handled = new Set<string>();
  const [counted] = descsOf(events, "TokenCounted");
  let asked: Asked | undefined;
  /** What today's agent reached for, if the log has no answer to it. */
  let reached: string | undefined;
  const stop = (scene: Scene): void => queueMicrotask(() => scene.end());

  const scene: Scene = stage.open(
    startOf(segment),
    {
      budget: counted?.budget,
      summary: descsOf(events, "ContextPruned").at(-1)?.summary,
      async generate(_, sink) {
        if (reply?.usage) return speak(reply, sink);
        reached ??= "a request to the model";
        scene.end();
        throw sink.signal.reason;
      },
      call(_, { id, name }, context) {
        const desc = landings.get(id);
        handled.add(id);
        if (desc?.type === "ToolCallSuspended") return context.suspend();
        if (kind === "calls") return desc?.type === "PostToolCall" ? recordedOutcome(desc) : null;
        reached ??= `a call of ${name}`;
        return scene.end();
      },
      appended({ desc }, running) {
        unlanded.delete(landedId(desc));
        const isOutcome = {
          step: desc.type === "AssistantMessage",
          hook: desc.type === "HookRan",
          repair: "repair" in desc,
          calls: unlanded.size === 0,
        };
        if (kind !== "message" && kind !== "ending" && isOutcome[kind]) stop(running);
      },
    },
    (state) => {
      // It is no restart that takes these up.
      for (const call of state.calls) if (!findJob(state, call.toolCall.id) && !call.early) call.started = undefined;
      if (state.turn) state.turn.restarts = 0;
      const joined = descsOf(events, "MessageUnqueued").map(({ messageId }) => messageId);
      if (kind === "step" || ending?.reason === "completed")
        state.queue = state.queue.filter(({ messageId }) => joined.includes(messageId));
    },
  );
  await scene.play();
  scene.end();

  const today = scene.events;
  const [gotReply] = descsOf(today, "AssistantMessage");
  const [gotEnding] = endingsOf(today);
  const [gotStop] = descsOf(today, "StopRequested");
  const stateBefore = (some: StoredEvent[]): State => {
    const state = copyOfState(stage.state);
    for (const event of some.slice(
      0,
      indexOrEnd(some, ({ desc }) => desc.type === "AssistantMessage"),
    ))
      apply(state, event, scene.log);
    return state;
  };
  const wasRetried = events.some(({ desc }) => desc.type === "StepRetried");
  const differences: Difference[] = [];
  if (counted && descsOf(today, "TokenCounted").length > 0) {
    asked = askedOf(stateBefore(today), gotReply ?? {});
    const isRaced = foreign.some(({ desc, seq }) => desc.type === "StoreChanged" && seq > startOf(segment));
    const wasFitted = events.some(
      ({ desc }) => desc.type === "StepRetried" && (desc.searching || /overflow|file_lost/.test(desc.cause)),
    );
    differences.push(
      ...requestDifferences(
        askedOf(stateBefore(events), reply ?? {}),
        asked,
        !!reply && !!gotReply && !reply.without && !isRaced && !wasFitted,
      ),
    );
  }
  if (reply && gotReply) differences.push(...replyDifferences(stage.agent, reply, gotReply));
  if (kind === "calls") differences.push(...callDifferences(events, today, handled));

  // A hook can end the turn in the same breath as its phase.
  const [nextEnding] = endingsOf(segment.next?.events ?? []);
  const isDone = {
    step: gotReply,
    calls: unlanded.size === 0,
    repair: today.some(({ desc }) => "repair" in desc),
    hook: !gotEnding || descsOf(events, "HookRan").every(({ hook }) => !stage.agent.hooks.has(hook)),
    ending: false,
    message: false,
  }[kind];
  const isOvertaken = foreign.some(({ desc }) => desc.type === "MessageUnqueued" && desc.withdrawn) && kind === "step";
  const wentOutside = reached !== undefined && kind === "ending" && reachedOutside(segment, stage.state, reached);
  if (gotStop && kind !== "ending" && isDone)
    differences.push(
      ...difference("hook", "The stop that a hook asks for", segment.stop && { detail: segment.stop.detail }, {
        detail: gotStop.detail,
      }),
    );
  else if (isDone && gotEnding && kind !== "hook")
    differences.push(...difference("ending", "The turn's end", nextEnding ?? "no end here", gotEnding));
  else if (!isDone && !wentOutside && !isOvertaken) {
    const expected = ending ?? (kind === "hook" ? nextEnding : undefined) ?? WHAT[kind];
    differences.push(
      ...difference(
        ending || gotEnding ? "ending" : "hook",
        "What comes next",
        expected,
        gotEnding ?? reached ?? "something else",
      ),
    );
  }
  const isOwnWork =
    kind === "hook" ||
    kind === "repair" ||
    (kind === "step" && !wasRetried && !reply?.revised) ||
    (kind === "ending" && !reached);
  const written = gotEnding && isDone ? today.filter(({ desc }) => !("alone" in desc)) : today;
  if (isOwnWork && (isDone || gotEnding))
    differences.push(
      ...storeDifferences(
        kind === "step" && gotEnding ? [] : events,
        kind === "step" && gotEnding ? [] : written,
        foreign,
      ),
    );
  const isHandlersStop = kind === "calls" && segment.stop !== undefined && handled.size > 0;
  return {
    differences,
    isLast: (kind !== "hook" && gotEnding !== undefined) || gotStop !== undefined || isHandlersStop,
  };
}

const WHAT = {
  message: "a message",
  step: "a reply",
  calls: "the results of calls",
  hook: "a hook's end",
  repair: "a repair of `output`",
  ending: "the turn's end",
};

function indexOrEnd<Item>(items: Item[], isIt: (item: Item) => boolean): number {
  const index = items.findIndex(isIt);
  return index < 0 ? items.length : index;
}

export interface Ended {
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

/** Whether it was no decision of the agent that ended the turn here. */
function isFromOutside(events: StoredEvent[]): boolean {
  const [{ reason, error } = {}] = endingsOf(events);
  return (
    reason === "cancelled" ||
    error === "restart_limit" ||
    error === "timeout" ||
    descsOf(events, "StopRequested").some(({ refused }) => refused)
  );
}

/** Whether the recorded turn too got as far as a provider or a handler, and ended there. */
function reachedOutside({ events }: Segment, state: State, reached: string): boolean {
  if (reached.startsWith("a call"))
    return descsOf(events, "PreToolCall").length > 0 || state.calls.some((call) => call.started && !call.resultSeq);
  const last = events.filter(isStopping).at(-1)?.desc;
  const spent = last && usageSince(last.usage, state.turn?.usage ?? NO_USAGE);
  return (
    descsOf(events, "TokenCounted").length > 0 &&
    (last?.type === "Failed" || spent !== undefined || descsOf(events, "StepRetried").length > 0)
  );
}

async function speak(reply: Desc<"AssistantMessage">, sink: ReplySink): Promise<ReplyEnd> {
  const { reasoning, content, toolCalls, usage, finishReason } = reply;
  if (reasoning) await sink.delta({ kind: "reasoning", content: reasoning });
  if (content) await sink.delta({ kind: "text", content });
  for (const [index, call] of toolCalls.entries())
    await sink.delta({ kind: "toolCall", index, name: call.name, content: call.arguments });
  if (usage) sink.usage(usage);
  return { finishReason };
}

function requestDifferences(was: Asked, is: Asked, withMessages: boolean): Difference[] {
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
  const edit = ({ edited }: Asked): string => (edited === undefined ? "no edit" : `an edit with the digest ${edited}`);
  return [
    ...differences,
    ...difference("messages", "What onBeforeModelInvocation makes of the request", edit(was), edit(is)),
  ];
}

function replyDifferences(
  { hooks, filters }: Definition,
  was: Desc<"AssistantMessage">,
  is: Desc<"AssistantMessage">,
): Difference[] {
  // What the model really said is not kept, so the hooks cannot be given it again.
  if (was.revised) {
    const mayRevise = hooks.has("aiMessage") || hooks.has("modelInvocation") || filters.length > 0;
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

function callDifferences(recorded: StoredEvent[], today: StoredEvent[], handled: Set<string>): Difference[] {
  const differences: Difference[] = [];
  for (const was of descsOf(recorded, "PreToolCall")) {
    const { id, name } = was.toolCall;
    const is = descsOf(today, "PreToolCall").find(({ toolCall }) => toolCall.id === id);
    const [expected, got] = [was, is].map(
      (desc) => desc && { arguments: desc.toolCall.arguments, runs: !desc.skipped },
    );
    // Format 1 does not say whether a handler ran.
    const failed = descsOf(recorded, "PostToolCall").some(
      ({ toolCall, error }) => toolCall.id === id && error !== undefined,
    );
    if (is && !(is.skipped && !was.skipped && (failed || !handled.has(id)) && sameResult(recorded, today, id)))
      differences.push(...difference("hook", `The verdict on the call of ${name}`, expected, got));
  }
  for (const was of descsOf(recorded, "ToolCallSuspended")) {
    const is = descsOf(today, "ToolCallSuspended").find(({ toolCallId }) => toolCallId === was.toolCallId);
    const [expected, got] = [was, is].map(
      (desc) => desc && { background: desc.background, agent: desc.brief?.agent, task: desc.brief?.task },
    );
    if (is) differences.push(...difference("tools", "How a call is suspended", expected, got));
  }
  for (const was of descsOf(recorded, "PostToolCall")) {
    const is = resultIn(today, was.toolCall.id);
    if (!is || was.revised || was.cut || (handled.has(was.toolCall.id) && isInterrupted(was))) continue;
    const kind = is.revised || (is.code !== was.code && !handled.has(was.toolCall.id)) ? "hook" : "messages";
    differences.push(
      ...difference(
        kind,
        `What the model reads of the call of ${was.toolCall.name}`,
        was.rendered.replace(/\n\[Not attached: .*$/s, ""),
        is.rendered,
      ),
    );
  }
  return differences;
}

function resultIn(events: StoredEvent[], id: string): Desc<"PostToolCall"> | undefined {
  return descsOf(events, "PostToolCall").find(({ toolCall }) => toolCall.id === id);
}

function sameResult(recorded: StoredEvent[], today: StoredEvent[], id: string): boolean {
  return resultIn(recorded, id)?.rendered === resultIn(today, id)?.rendered;
}
