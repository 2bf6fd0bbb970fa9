// The part of the fold that holds the outbox. An effect is folded from the event that causes it, so a crash cannot
// store the event and lose the effect.

import type { Effect } from "../events/effects.ts";
import type { StoredEvent } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { turnKey } from "./journal.ts";
import { type Delivery, findCall, findJob, findQueued, type Job, jobAtWork, type State } from "./state.ts";

/** Adds an effect to the outbox because of `event`, unless one with this id is there. Call it from a reducer. */
export function enqueueEffect(
  { outbox }: State,
  { seq, created }: StoredEvent,
  id: string,
  effect: Effect,
  user?: User,
  more?: Partial<Pick<Delivery, "outlives" | "body" | "dueAt">>,
): void {
  if (!outbox.some((delivery) => delivery.id === id))
    outbox.push({ ...effect, id, seq, user, attempts: 0, dueAt: created, ...more });
}

export function updateEffect(
  state: State,
  id: string,
  change: Partial<Pick<Delivery, "attempts" | "dueAt">> & { bytes?: number },
): void {
  state.outbox = state.outbox.map((delivery) => (delivery.id === id ? { ...delivery, ...change } : delivery));
}

export function removeEffects(state: State, matches: (delivery: Delivery) => boolean): void {
  state.outbox = state.outbox.filter((delivery) => !matches(delivery));
  if (!state.outbox.some(({ outlives }) => outlives)) state.erasedDataSeq = undefined;
}

/** The job that `event` ends before its work has finished, if there is one. That work has to be stopped. */
export function abandonedJob(state: State, { desc }: StoredEvent): Job | undefined {
  if (desc.type === "ToolCallReported")
    return desc.code === "timeout" || desc.code === "cancelled" ? findJob(state, desc.toolCallId) : undefined;
  if (desc.type !== "PostToolCall" && desc.type !== "ToolCallFinished") return undefined;
  const job = jobAtWork(state, desc.toolCall.id);
  return job?.background && desc.type === "PostToolCall" ? undefined : job;
}

/** This reducer reads the state as it was before `event`. */
export function applyToOutbox(state: State, event: StoredEvent): void {
  const { desc, seq } = event;
  const { turn, loaded } = state;
  const enqueueTurnEnd = (id: string, user: User | undefined): void => {
    if (loaded.turnEndRetry) enqueueEffect(state, event, turnKey(id), { kind: "turnEnd", turn: id }, user);
  };
  const enqueueCancel = ({
    toolCall,
    turn,
    user,
    onCancel,
  }: Pick<Job, "toolCall" | "turn" | "user" | "onCancel">): void => {
    if (onCancel) enqueueEffect(state, event, `onCancel:${toolCall.id}`, { kind: "onCancel", turn, toolCall }, user);
  };
  const enqueueOutcome = (toolCallId: string): void =>
    enqueueEffect(state, event, `outcome:${toolCallId}`, { kind: "outcome", toolCallId });

  const abandoned = abandonedJob(state, event);
  if (abandoned) enqueueCancel(abandoned);
  switch (desc.type) {
    case "MessageUnqueued": {
      const message = findQueued(state, desc.messageId);
      if (desc.withdrawn && message?.kind !== "diagnostics") enqueueTurnEnd(desc.messageId, message?.user);
      return;
    }
    case "PostConversation":
    case "Failed":
      if (turn && turn.id === event.turn) enqueueTurnEnd(turn.id, turn.user);
      return;

    case "ToolCallSuspended":
      if (desc.background && findCall(state, desc.toolCallId)?.early?.reportSeq) enqueueOutcome(desc.toolCallId);
      return;
    case "ToolCallReported":
      if (findJob(state, desc.toolCallId)?.background) enqueueOutcome(desc.toolCallId);
      return;
    case "PostToolCall": {
      const call = findCall(state, desc.toolCall.id);
      const wasCutShort = desc.code === "timeout" || desc.code === "outcome_unknown" || desc.code === "cancelled";
      const asking = turn ?? state.waiting;
      // A handler that was cut short may already have started work elsewhere.
      if (wasCutShort && asking && call?.started && !findJob(state, desc.toolCall.id))
        enqueueCancel({ toolCall: call.started, turn: asking.id, user: asking.user, onCancel: call.onCancel });
      return;
    }

    case "DeliveryOwed":
      enqueueEffect(state, event, desc.id, desc.errand, desc.user, { outlives: desc.outlives, body: desc.body });
      if (desc.outlives) state.erasedDataSeq = seq;
      return;
    case "DeliveryAttempted":
      updateEffect(state, desc.id, { attempts: desc.attempt, dueAt: desc.retryAt });
      return;
    case "DeliverySettled":
      removeEffects(state, ({ id }) => id === desc.id);
      return;
    default:
  }
}
