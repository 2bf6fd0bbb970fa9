// What comes after the stored messages: open calls, the reply in progress and the queue.
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { Chat, Message, ToolCall, View } from "turnlog/client";
import { formatTime } from "../format.ts";
import type { Attempt } from "../hooks.ts";
import { IconButton } from "../icons.tsx";
import { Reasoning } from "./history.tsx";
import { Markdown } from "./markdown.tsx";
import { PendingCard, ToolCard } from "./tool-card.tsx";

export function Present({ view, chat, attempt }: { view: View; chat: Chat; attempt: Attempt }): VNode {
  const { messages, reply, pendingCalls, progress, queued, status } = view;
  const open = useMemo(() => openCalls(messages), [messages]);
  return (
    <div class="present">
      {open
        .filter(({ id }) => !pendingCalls.some((pending) => pending.id === id))
        .map((call) => (
          <ToolCard
            key={call.id}
            call={call}
            state={status === "waiting" ? "waiting" : "running"}
            outcome={progress[call.id]}
          />
        ))}
      {pendingCalls.map((call) => (
        <PendingCard
          key={`pending ${call.id}`}
          call={call}
          onAnswer={(answer) => attempt(chat.answer(call.id, answer))}
        />
      ))}
      {reply && (
        <article class="assistant live" aria-busy="true">
          {reply.reasoning && <Reasoning text={reply.reasoning} live={reply.content === ""} />}
          {reply.content && <Markdown text={reply.content} />}
        </article>
      )}
      {reply?.toolCalls.map((call) => (
        <ToolCard key={call.id} call={call} state="running" />
      ))}
      {status === "running" && !reply && open.length === 0 && <div class="thinking" />}
      {queued.map(({ id, kind, at, content }) => (
        <article key={id} class="user queued">
          <IconButton icon="cross" label="Withdraw" onClick={() => attempt(chat.cancel({ turn: id }))} />
          <span class="tag">{at ? formatTime(at) : kind === "steer" ? "At the next step" : "Queued"}</span>
          <p>{content}</p>
        </article>
      ))}
    </div>
  );
}

/** The calls of the latest reply that have no result yet. */
function openCalls(messages: Message[]): ToolCall[] {
  const at = messages.findLastIndex(({ role }) => role !== "tool");
  const reply = messages[at];
  const answered = messages.slice(at + 1).map((message) => message.role === "tool" && message.toolCall.id);
  return reply?.role === "assistant" ? reply.toolCalls.filter(({ id }) => !answered.includes(id)) : [];
}
