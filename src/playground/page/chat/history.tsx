// The stored messages, and how their turns ended. Nothing here renders while a reply streams.
import { Fragment, type VNode } from "preact";
import { memo } from "preact/compat";
import { useMemo } from "preact/hooks";
import {
  type CallEntry,
  callOf,
  createId,
  type Ending,
  type HistoryEntry,
  historyOf,
  type Message,
  type View,
} from "turnlog/client";
import { Icon, IconButton, oncePerClick, Problem } from "../controls.tsx";
import { Files, Sources } from "./files.tsx";
import { Markdown } from "./markdown.tsx";
import { FileNotes, fileNotesOf, replyNotesOf } from "./omissions.ts";
import type { Scope } from "./scope.tsx";
import { ToolCard } from "./tool-card.tsx";
import { UserRow } from "./user-row.tsx";

/**
 * Rows are grouped in sheets. The browser skips laying out a sheet that is off screen, so a long history adds little to
 * each frame.
 */
const EVENTS_PER_SHEET = 200;

const CUT_OFF: Record<string, string> = {
  length: "Cut off at the output limit",
  content_filter: "Cut off by the provider's filter",
  error: "Cut off by an error",
};

/** The fields of the view that the history is drawn from. No delta changes any of them. */
const DRAWN = ["messages", "endings", "outcomes", "prunings", "unavailable", "suspendedCalls", "canRetry"] as const;

type Props = { view: View; scope: Scope };

export const History = memo(
  Rows,
  (old, next) => old.scope === next.scope && DRAWN.every((field) => old.view[field] === next.view[field]),
);

function Rows({ view, scope }: Props): VNode {
  const { messages, endings, outcomes, unavailable, canRetry } = view;
  const entries = historyOf(view);
  const last = entries.at(-1);
  const hasAuthors = new Set(messages.flatMap((message) => (message.role === "user" && message.author) || [])).size > 1;
  const replyNotes = replyNotesOf(view);
  const ended = new Set(outcomes.map(({ toolCall }) => toolCall.id));
  const jobMessageIds = new Map(
    entries.flatMap((each) => (each.role === "job" ? [[each.job?.toolCallId, each.id]] : [])),
  );
  // However often the button is pressed, the same id starts only one turn.
  const retryId = useMemo(createId, [messages, endings]);
  const retry = canRetry ? () => scope.attempt(() => scope.chat.retry({ id: retryId })) : undefined;

  function rowOf(entry: HistoryEntry): VNode | undefined {
    switch (entry.role) {
      case "user":
        return <UserRow message={entry} scope={scope} showsAuthor={hasAuthors} />;
      case "assistant": {
        const calls = entry.providerCalls?.flatMap(({ id }) => callOf(view, id) ?? []);
        return <ReplyRow message={entry} providerCalls={calls} note={replyNotes.get(entry.seq)} scope={scope} />;
      }
      case "tool": {
        const call = callOf(view, entry.toolCall.id);
        // A background call's card is at the end of the chat while it runs, and then where it ended.
        if (call?.suspended || ended.has(entry.toolCall.id))
          return <Note text={`${entry.toolCall.name} was started in the background.`} />;
        return call && <CallRow call={call} messageId={entry.id} scope={scope} />;
      }
      case "job":
        return undefined;
      case "ending":
        return <EndingRow ending={entry} isLast={entry === last} onRetry={entry === last ? retry : undefined} />;
    }
  }

  const rows = [
    ...entries.map((entry) => ({ seq: entry.seq, row: rowOf(entry) })),
    ...outcomes.map(({ seq, toolCall: { id } }) => {
      const call = callOf(view, id);
      return { seq, row: call && <CallRow call={call} messageId={jobMessageIds.get(id) ?? id} scope={scope} /> };
    }),
    ...endings.flatMap(({ seq, withdrawn }) =>
      withdrawn ? { seq, row: <Note text={`A scheduled message was withdrawn: ${withdrawn.content}`} /> } : [],
    ),
    ...unavailable.map(({ seq, message }) => ({ seq, row: <p class="note unavailable">{message}</p> })),
  ].sort((a, b) => a.seq - b.seq);
  return (
    <FileNotes.Provider value={fileNotesOf(view)}>
      <div class="history" role="log" aria-label="Messages">
        {[...Map.groupBy(rows, ({ seq }) => Math.floor(seq / EVENTS_PER_SHEET))].map(([key, sheet]) => (
          <div key={key} class="sheet">
            {sheet.map(({ seq, row }) => (
              <Fragment key={seq}>{row}</Fragment>
            ))}
          </div>
        ))}
        {retry && last?.role !== "ending" && <Note text="The answer is not finished." onRetry={retry} />}
      </div>
    </FileNotes.Provider>
  );
}

/** A call that has ended. `messageId` is the message in which the model got the call's files. */
const CallRow = memo(({ call, messageId, scope }: { call: CallEntry; messageId: string; scope: Scope }) => (
  <ToolCard call={call} scope={scope}>
    <Files chat={scope.chat} message={{ id: messageId, attachments: call.attachments }} />
  </ToolCard>
));

interface ReplyProps {
  message: Message & { role: "assistant" };
  providerCalls?: CallEntry[];
  /** What the reply was made without. */
  note?: string;
  scope: Scope;
}

const ReplyRow = memo(({ message, providerCalls, note, scope }: ReplyProps): VNode => {
  const { reasoning, content, toolCalls, sources, finishReason, author } = message;
  const { commands } = scope;
  const isEmpty = content.trim() === "" && finishReason === "stop" && !providerCalls?.length;
  const tag = isEmpty ? "The reply was empty" : author ? `Written by ${author}` : CUT_OFF[finishReason];
  return (
    <article class="assistant">
      {reasoning && <Reasoning text={reasoning} />}
      {providerCalls?.map((call) => (
        <ToolCard key={call.id} call={call} scope={scope} />
      ))}
      {content && <Markdown text={content} />}
      <Sources sources={sources} />
      {note && <p class="file-note omitted">{note}</p>}
      {toolCalls.length === 0 && (
        <footer>
          {tag && <span class="tag">{tag}</span>}
          {commands && <IconButton icon="again" label="Regenerate" onClick={() => commands.rewind(message)} />}
          {commands && <IconButton icon="fork" label="Fork from here" onClick={() => commands.fork(message)} />}
        </footer>
      )}
    </article>
  );
});

export function Reasoning({ text, live = false }: { text: string; live?: boolean }): VNode {
  return (
    <details class="reasoning" open={live}>
      <summary>
        <Icon name="chevron" /> {live ? "Reasoning…" : "Reasoning"}
      </summary>
      <p>{text}</p>
    </details>
  );
}

function EndingRow({ ending, isLast, onRetry }: { ending: Ending; isLast: boolean; onRetry?: () => unknown }): VNode {
  const { reason, detail, error } = ending;
  switch (reason) {
    case "cancelled":
      return <Note text="Cancelled" onRetry={onRetry} />;
    case "maxStep":
      return <Note text="The turn used all its steps before it had an answer." onRetry={onRetry} />;
    case "stopped":
      return <Note text={detail ? `Stopped: ${detail}` : "The agent stopped the turn."} onRetry={onRetry} />;
    case "failed":
      // Only the latest failure gets the `alert` role.
      return isLast ? <Problem text={error?.message} onRetry={onRetry} /> : <p class="problem">{error?.message}</p>;
  }
}

function Note({ text, onRetry }: { text: string; onRetry?: () => unknown }): VNode {
  return (
    <p class="note">
      <span>{text}</span>
      {onRetry && (
        <button type="button" onClick={oncePerClick(onRetry)}>
          Go on
        </button>
      )}
    </p>
  );
}
