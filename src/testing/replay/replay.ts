import type { Agent } from "../../agent/agent.ts";
import type { MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { clone, isRecord, parseJson } from "../../common/json.ts";
import { isStarting } from "../../kernel/events/event.ts";
import type { StoredEvent } from "../../kernel/events/schema.ts";
import {
  addUsage,
  attachmentsOf,
  isStored,
  NO_USAGE,
  signatureOf,
  type ToolCall,
  type Usage,
} from "../../kernel/events/values.ts";
import type { TurnResult } from "../../kernel/log/result.ts";
import type { Model } from "../../models/model.ts";
import { type Difference, type DivergenceKind, difference, endingsOf } from "./compare.ts";
import { nestedStepsOf, rerunNestedStep } from "./nested.ts";
import { rerunMessage, rerunPhase } from "./rerun.ts";
import { Sandbox, type SandboxOptions } from "./sandbox.ts";
import { descsOf, type Segment, segmentsOf, startOf } from "./segments.ts";
import { outcomesOf, rerunWithModel } from "./with-model.ts";

/** The first place in a turn where the current agent differs from the log. */
export interface Divergence extends Difference {
  turn: string;
  /** Steps count from 1. Step 0 is the arrival of the message. */
  step: number;
}

/** The outcome of a turn. `usage.cost` is its cost, if that is known. */
export interface TurnSummary {
  reason: TurnResult["reason"] | undefined;
  /** The last reply's text. */
  content: string;
  calls: Omit<ToolCall, "id">[];
  usage: Usage;
}

/** A turn as it was recorded and, if `replay` was given a `model`, as that model answered it. */
export interface ReplayedTurn {
  turn: string;
  /** The text of the user message that the turn answers. */
  message: string | undefined;
  recorded: TurnSummary;
  replayed?: TurnSummary;
}

/** The options of `replay`. */
export interface ReplayOptions extends Partial<SandboxOptions> {
  /** The kinds of divergence that you expect, which are not reported. */
  ignore?: readonly DivergenceKind[];
}

type Export = string | Iterable<StoredEvent> | AsyncIterable<StoredEvent>;

/**
 * Runs the current agent over a private export, given as events or as JSON Lines, and reports where it differs from the
 * log. It uses the recorded replies and results, so no provider, handler or delivery runs. With `{ model }`, that model
 * answers each turn from its recorded history. `Date` shows the recorded time meanwhile, so run one replay at a time.
 *
 * @example
 * const { divergences } = await replay(await readFile("complaint.jsonl", "utf8"), (model) => createAgent(model));
 * expect(divergences).toEqual([]);
 */
export async function replay(
  exported: Export,
  createAgent: (model: Model) => MaybePromise<Agent<unknown>>,
  { ignore = [], ...options }: ReplayOptions = {},
): Promise<{ turns: ReplayedTurn[]; divergences: Divergence[] }> {
  const events = await eventsOf(exported);
  const user = descsOf(events, "PreConversation")[0]?.user;
  const sandbox = new Sandbox(events, {
    owner: user?.owner ?? user?.id ?? "",
    conversationId: conversationIdOf(events),
    ...options,
  });
  const byTurn = Map.groupBy(events, ({ turn }) => turn);
  const starts = events.filter(isStarting);
  const turns = starts.map(({ turn = "" }): ReplayedTurn => {
    const own = byTurn.get(turn) ?? [];
    return { turn, message: descsOf(own, "UserMessage")[0]?.content, recorded: summaryOf(own) };
  });
  const divergences = new Map<string, Divergence>();
  const note = (turn: string, step: number, differences: Difference[]): void => {
    const first = differences.find(({ kind }) => !ignore.includes(kind));
    if (first && !divergences.has(turn))
      divergences.set(turn, {
        turn,
        step,
        ...first,
        message: `Turn ${JSON.stringify(turn)}, step ${step}. ${first.message}.`,
      });
  };
  try {
    sandbox.clock.moveTo(events[0]?.created ?? Date.now());
    sandbox.setAgent(await createAgent(sandbox.model));
    if (options.model) {
      const outcomes = outcomesOf(events);
      for (const [index, turn] of turns.entries()) {
        turn.replayed = summaryOf(
          await rerunWithModel(sandbox, starts[index]?.seq ?? 0, byTurn.get(turn.turn) ?? [], outcomes),
        );
        const [expected, got] = [turn.recorded, turn.replayed].map(({ calls }) => calls.map(signatureOf).sort());
        note(turn.turn, 1, difference("calls", "The calls", expected, got));
      }
    } else await replayPhases(sandbox, events, note);
  } finally {
    sandbox.clock.restore();
  }
  return { turns, divergences: [...divergences.values()] };
}

async function replayPhases(
  sandbox: Sandbox,
  events: StoredEvent[],
  note: (turn: string, step: number, differences: Difference[]) => void,
): Promise<void> {
  const ended = new Set<string>();
  const phases = [...segmentsOf(events), ...nestedStepsOf(events)].sort((a, b) => startOf(a) - startOf(b));
  for (const segment of phases) {
    if (segment.kind === "nested") {
      const differences = await rerunNestedStep(sandbox, segment);
      note(segment.turn, sandbox.state.lastReplyStep, differences);
      continue;
    }
    const { kind, turn, afterSeq } = segment;
    if (kind === "message") note(turn, 0, (await rerunMessage(sandbox, segment)).differences);
    // A stop that came with the message was decided by `onUserMessage`, and has been compared already.
    else if (!ended.has(turn) && !isStopOfArrival(segment, events)) {
      const concurrent = events
        .slice(afterSeq, segment.events.at(-1)?.seq)
        .filter((event) => !segment.events.includes(event));
      const { differences, isLast } = await rerunPhase(sandbox, segment, concurrent);
      note(turn, Math.max(1, (sandbox.state.turn?.steps ?? 0) + (kind === "step" ? 1 : 0)), differences);
      if (isLast) ended.add(turn);
    }
  }
}

function isStopOfArrival({ afterSeq }: Segment, events: StoredEvent[]): boolean {
  return events[afterSeq - 1]?.desc.type === "PreConversation" && events[afterSeq]?.desc.type === "StopRequested";
}

async function eventsOf(exported: Export): Promise<StoredEvent[]> {
  const events: StoredEvent[] = [];
  const refusal = (why: string): TurnlogError => new TurnlogError("invalid_request", why);
  const lines = (text: string): unknown[] => {
    const whole = text.trimStart().startsWith("[") && parseJson(text.trim());
    return Array.isArray(whole)
      ? whole
      : text.split("\n").flatMap((line) => (line.trim() ? [parseJson(line.trim())] : []));
  };
  for await (const given of typeof exported === "string" ? lines(exported) : exported) {
    if (!isEvent(given))
      throw refusal(
        `Line ${events.length + 1} is not an event. replay takes what GET /chat/:id/export?private=1 gives.`,
      );
    if (given.seq !== events.length + 1 || (given.desc.type === "PreConversation" && !given.desc.user))
      throw refusal(
        "This export lacks private events, which replay needs. Export it again with `private`: ?private=1, as an admin.",
      );
    events.push(clone(given));
  }
  if (events.length === 0) throw refusal("This export has no events. Is it of the right conversation, and its owner?");
  return events;
}

function isEvent(value: unknown): value is StoredEvent {
  return isRecord(value) && typeof value.seq === "number" && isRecord(value.desc);
}

/** An export has the conversation's id only in the addresses of its files. */
function conversationIdOf(events: StoredEvent[]): string {
  const file = events.flatMap(({ desc }) => attachmentsOf(desc)).find(isStored);
  return file ? decodeURIComponent(file.url.split("/").at(-3) ?? "") : "replay";
}

function summaryOf(events: StoredEvent[]): TurnSummary {
  const replies = descsOf(events, "AssistantMessage");
  return {
    reason: endingsOf(events)[0]?.reason,
    content: replies.at(-1)?.content ?? "",
    calls: replies.flatMap(({ toolCalls }) => toolCalls.map(({ id: _id, ...call }) => call)),
    usage: replies.reduce((sum, { usage }) => addUsage(sum, usage), NO_USAGE),
  };
}
