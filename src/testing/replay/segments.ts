// Splits recorded turns into segments, one for each phase. Each segment is replayed separately, from the state that the
// log had just before it, so that state already includes any external events.
import { isOfType, isStopping } from "../../kernel/events/event.ts";
import { saysSomething } from "../../kernel/events/inputs.ts";
import type { Desc, EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { isNested } from "../../kernel/log/calls.ts";
import { RESTART } from "../../kernel/log/fold.ts";

export interface Segment {
  /** `message` is the arrival of a message, and `hook` is a hook that runs after a call or a step. */
  kind: "message" | "step" | "calls" | "hook" | "repair" | "ending";
  turn: string;
  /** The segment's events, without those that came from outside the turn. */
  events: StoredEvent[];
  /** The `seq` of the turn's last event before the segment. */
  afterSeq: number;
  next?: Segment;
  /** A stop request that directly follows the segment's outcome. This phase or the next may have asked for it. */
  stop?: Desc<"StopRequested">;
}

/** The events that come from outside a turn, as opposed to those that the turn appends. */
const EXTERNAL_EVENTS = new Set<EventDesc["type"]>([
  "MessageQueued",
  "ToolCallAnswered",
  "ToolCallReported",
  "ToolProgress",
  "ChildHeard",
  "UsageCounted",
  "TurnSlept",
  "JobPolled",
  "ToolsUnavailable",
]);

/** Whether the call was closed without an outcome from its tool. */
export function isInterrupted({ code }: Desc<"PostToolCall">): boolean {
  return code === "not_run" || code === "outcome_unknown" || code === "cancelled" || code === "timeout";
}

/** The segments of all turns, in the order of their first events. */
export function segmentsOf(events: readonly StoredEvent[]): Segment[] {
  const segments: Segment[] = [];
  let own: StoredEvent[] | undefined;
  /** The list that the store writes after the current event belong to. */
  let writes: StoredEvent[] | undefined;
  const scheduled = new Set<string | undefined>();
  for (const event of events) {
    const { desc, turn = "", seq } = event;
    const isOwn = own !== undefined && turn === own[0]?.turn;
    if (desc.type === "MessageQueued" && desc.scheduledBy !== undefined) scheduled.add(desc.messageId);
    if (desc.type === "PreConversation") scheduled.delete(turn);
    if (scheduled.has(turn)) continue;
    if (desc.type === "StoreChanged") {
      if (desc.by === undefined) (desc.alone ? (isOwn ? own : undefined) : writes)?.push(event);
      continue;
    }
    // A new message first closes the pending calls. The store writes that follow still belong to the message.
    if (desc.type === "PostToolCall" && !own) continue;
    writes = undefined;
    if (desc.type === "PreConversation") own = [event];
    else if (desc.type === "MessageQueued") {
      if (desc.kind === "diagnostics" || desc.job || desc.series || !saysSomething(desc)) continue;
      writes = [event];
      segments.push({ kind: "message", turn: event.turn ?? desc.messageId, events: writes, afterSeq: seq - 1 });
    } else if (own && isOwn && !EXTERNAL_EVENTS.has(desc.type) && !isInsideCall(desc)) {
      own.push(event);
      writes = own;
      if (!isStopping(event)) continue;
      segments.push(...cut(own));
      own = writes = undefined;
    }
  }
  if (own) segments.push(...cut(own));
  return segments.sort((a, b) => startOf(a) - startOf(b));
}

/** What a sub-agent or a handler does on its way to a call's outcome is not replayed, because neither runs. */
function isInsideCall(desc: EventDesc): boolean {
  if (desc.type === "HandlerReleased" || desc.type === "HandlerResumed") return true;
  return isNested(desc) || ("via" in desc && desc.via !== undefined);
}

export function startOf({ events }: Pick<Segment, "events">): number {
  return events[0]?.seq ?? 0;
}

/** Splits one turn's own events, which start with its `PreConversation`. */
function cut([first, ...own]: StoredEvent[]): Segment[] {
  const segments: Segment[] = [];
  const turn = first?.turn ?? "";
  const closingAt = own.findLastIndex((event) => !isClosing(event)) + 1;
  const running = new Set<string>();
  let afterSeq = first?.seq ?? 0;
  let events: StoredEvent[] = [];
  let kind: Segment["kind"] | undefined;
  const push = (): void => {
    const segment = { kind: kind ?? "ending", turn, events, afterSeq };
    Object.assign(segments.at(-1) ?? {}, { next: segment });
    segments.push(segment);
    [afterSeq, events, kind] = [events.at(-1)?.seq ?? 0, [], undefined];
  };
  let isStopped = false;
  for (const [index, event] of own.entries()) {
    const { desc } = event;
    const isTail =
      desc.type === "StoreChanged" ? !desc.alone : desc.type === "PostToolCall" && isBackgroundResult(desc, events);
    if (kind && !isTail) push();
    if (desc.type === "StopRequested" && events.length === 0) Object.assign(segments.at(-1) ?? {}, { stop: desc });
    // The work after a stop was already running, so it cannot be replayed as a separate phase.
    isStopped ||= desc.type === "StopRequested";
    events.push(event);
    if (isStopped || isTail || (index >= closingAt && isStopping(own.at(-1) ?? event))) continue;
    if (desc.type === "StepRetried" && desc.cause === RESTART) {
      [afterSeq, events] = [event.seq, []];
      running.clear();
    } else if (desc.type === "PreToolCall") running.add(desc.toolCall.id);
    else if (desc.type === "AssistantMessage") kind = "step";
    else if (desc.type === "Diagnostics" && desc.repair) kind = "repair";
    else if (desc.type === "HookRan" && running.size === 0) kind = "hook";
    else if (settledCallId(desc) !== undefined) {
      running.delete(settledCallId(desc) ?? "");
      if (running.size === 0) kind = "calls";
    }
  }
  if (kind || events.some(isStopping)) push();
  return segments;
}

/** The id of the call that this event completes or suspends. */
export function settledCallId(desc: EventDesc): string | undefined {
  return desc.type === "PostToolCall"
    ? desc.toolCall.id
    : desc.type === "ToolCallSuspended"
      ? desc.toolCallId
      : undefined;
}

function isBackgroundResult({ toolCall }: Desc<"PostToolCall">, before: StoredEvent[]): boolean {
  return before.some(
    ({ desc }) => desc.type === "ToolCallSuspended" && desc.background && desc.toolCallId === toolCall.id,
  );
}

/** Whether the event may have been appended while the turn was closing. */
function isClosing(event: StoredEvent): boolean {
  const { desc } = event;
  if (desc.type === "PostToolCall") return isInterrupted(desc);
  if (desc.type === "StoreChanged") return desc.alone === true;
  return isStopping(event) || ["Cancelled", "ToolCallPending", "Pruned", "ContextPruned"].includes(desc.type);
}

export function descsOf<Type extends EventDesc["type"]>(events: readonly StoredEvent[], type: Type): Desc<Type>[] {
  return events.map(({ desc }) => desc).filter((desc) => isOfType(desc, type));
}
