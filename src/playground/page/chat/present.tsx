// What comes after the stored messages: open calls, the reply in progress and the queue.
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { callOf, callsOf, type QueuedMessage, type SendingMessage, type ToolCall, type View } from "turnlog/client";
import { now, useNow } from "../clock.ts";
import { IconButton, oncePerClick } from "../controls.tsx";
import { formatTime } from "../format.ts";
import { ApproveAll } from "./approvals.tsx";
import { isOpenCall } from "./call-looks.tsx";
import { Reasoning } from "./history.tsx";
import { Markdown } from "./markdown.tsx";
import type { Scope } from "./scope.tsx";
import { ToolCard } from "./tool-card.tsx";
import { Bubble } from "./user-row.tsx";

/** The page reports a slow model after this long without a delta. */
const SLOW_MS = 8_000;

const CAUSES: Record<string, string> = {
  provider_rate_limit: "The provider's rate limit was reached.",
  provider_unavailable: "The provider failed.",
  provider_timeout: "The provider did not answer in time.",
  context_overflow: "The request was too long.",
  empty_reply: "The reply was empty.",
  restart: "The server restarted.",
};

type Props = { view: View; scope: Scope };

export function Present({ view, scope }: Props): VNode {
  const { messages, outcomes, reply, runningCalls, pendingCalls, suspendedCalls, queued, sending, activity } = view;
  const { chat, attempt, commands, redact } = scope;
  // Listing the calls goes through the whole history, so it is not done for each delta.
  const open = useMemo(
    () => callsOf({ ...view, reply: undefined }).filter(isOpenCall),
    [messages, outcomes, runningCalls, pendingCalls, suspendedCalls],
  );
  const waiting = (message: SendingMessage, tag: string, onRedact?: Scope["redact"]): VNode => (
    <Bubble key={message.id} chat={chat} message={message} isQueued>
      {commands && (
        <IconButton icon="cross" label="Withdraw" onClick={() => attempt(() => chat.withdraw(message.id))} />
      )}
      {onRedact && <IconButton icon="redact" label="Redact" onClick={() => onRedact(message)} />}
      <span class="tag">{tag}</span>
    </Bubble>
  );
  const cards = (calls: ToolCall[]): VNode[] =>
    calls
      .flatMap(({ id }) => callOf(view, id) ?? [])
      .map((call) => <ToolCard key={call.id} call={call} scope={scope} />);
  return (
    <div class="present">
      {cards(open.filter(({ background }) => !background))}
      {reply && (
        <article class="assistant" aria-busy="true">
          {reply.reasoning && <Reasoning text={reply.reasoning} live={reply.content === ""} />}
          {reply.content && <Markdown text={reply.content} />}
        </article>
      )}
      {cards(reply?.toolCalls ?? [])}
      {activity && activity !== "tools" && <Activity view={view} scope={scope} />}
      {cards(open.filter(({ background }) => background))}
      <ApproveAll pendingCalls={pendingCalls} scope={scope} />
      {queued.filter(({ job }) => !job).map((message) => waiting(message, whenOf(message), redact))}
      {sending.map((message) => waiting(message, "Sending…"))}
    </div>
  );
}

function whenOf({ at, cron, kind }: QueuedMessage): string {
  if (at) return `${cron ? "Repeats, next " : ""}${formatTime(at)}`;
  return kind === "steer" ? "At the next step" : "Queued";
}

/** Says what the model is doing while no text is arriving. */
function Activity({ view, scope: { chat, attempt, commands } }: Props): VNode | null {
  const { reply, retrying, queued, connection } = view;
  const lastUpdateAt = useMemo(now, [reply, retrying, view.turn, view.messages, connection]);
  const time = useNow();
  const waitMs = (retrying?.retryAt ?? 0) - time;
  const silentMs = time - Math.max(lastUpdateAt, retrying?.retryAt ?? 0);
  const isSlow = silentMs > SLOW_MS && connection === "open";
  if (reply && !isSlow) return null;
  const cause = retrying && (CAUSES[retrying.cause] ?? `The request failed (${retrying.cause}).`);
  const state = isSlow ? `No word from the model for ${Math.floor(silentMs / 1_000)} s.` : waitOf(retrying, waitMs);
  // Asking again stops the turn first, and then a queued message would start instead of the retry.
  const canAskAgain = commands && (isSlow || waitMs > SLOW_MS) && queued.every(({ at }) => at);
  return (
    <p class="note">
      <i class="thinking" />
      <span>
        {cause} {state}
      </span>
      {canAskAgain && (
        <button type="button" onClick={oncePerClick(() => attempt(() => chat.stop().then(() => chat.retry())))}>
          Ask again now
        </button>
      )}
    </p>
  );
}

function waitOf(retrying: View["retrying"], waitMs: number): string {
  if (!retrying) return "Waiting for the model…";
  return `Retry ${retrying.attempt} ${waitMs > 0 ? `in ${Math.ceil(waitMs / 1_000)} s.` : "is under way…"}`;
}
