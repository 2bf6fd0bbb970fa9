// The stored messages, and how their turns ended. Nothing here renders while a reply streams.
import type { VNode } from "preact";
import { memo } from "preact/compat";
import { type Ending, type HistoryEntry, historyOf, type Message, type View } from "turnlog/client";
import { Icon, IconButton, Problem } from "../controls.tsx";
import { Files, Sources } from "./files.tsx";
import { Markdown } from "./markdown.tsx";
import { Omissions, useOmissions } from "./omissions.ts";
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

type Props = Pick<View, "messages" | "endings" | "canRetry"> & { scope: Scope };

export const History = memo(({ messages, endings, canRetry, scope }: Props) => {
  const entries = historyOf({ messages, endings });
  const last = entries.at(-1);
  const hasAuthors = new Set(messages.flatMap((message) => (message.role === "user" && message.author) || [])).size > 1;
  const retry = canRetry ? () => scope.attempt(scope.chat.retry()) : undefined;
  const omissions = useOmissions(scope.chat, messages);
  return (
    <Omissions.Provider value={omissions}>
      <div class="history" role="log" aria-label="Messages">
        {[...Map.groupBy(entries, ({ seq }) => Math.floor(seq / EVENTS_PER_SHEET))].map(([key, sheet]) => (
          <div key={key} class="sheet">
            {sheet.map((entry) =>
              entry.role === "ending" ? (
                <EndingRow
                  key={entry.seq}
                  ending={entry}
                  isLast={entry === last}
                  onRetry={entry === last ? retry : undefined}
                />
              ) : (
                <Row key={entry.seq} entry={entry} scope={scope} hasAuthors={hasAuthors} />
              ),
            )}
          </div>
        ))}
        {retry && last?.role !== "ending" && <Note text="The answer is not finished." onRetry={retry} />}
      </div>
    </Omissions.Provider>
  );
});

type RowProps = { entry: Exclude<HistoryEntry, { role: "ending" }>; scope: Scope; hasAuthors: boolean };

const Row = memo(({ entry, scope, hasAuthors }: RowProps): VNode => {
  switch (entry.role) {
    case "user":
      return <UserRow message={entry} scope={scope} showsAuthor={hasAuthors} />;
    case "assistant":
      return <ReplyRow message={entry} scope={scope} />;
    case "tool": {
      const { toolCall, error, result } = entry;
      // A background call's result only says that it has begun. Its outcome comes later, as a `job`.
      const isReceipt = JSON.stringify(result) === '{"background":true}';
      const outcome = isReceipt ? "Started in the background" : (error ?? result);
      return (
        <ToolCard
          call={toolCall}
          state={error === undefined ? "done" : "failed"}
          outcome={outcome}
          scope={isReceipt ? undefined : scope}
        >
          <Files chat={scope.chat} message={entry} />
        </ToolCard>
      );
    }
    case "job": {
      // The message's first line is an introduction for the model.
      const outcome = entry.content.slice(entry.content.indexOf("\n") + 1);
      const call = { id: entry.job?.toolCallId ?? "", name: entry.job?.name ?? "", arguments: "" };
      return (
        <ToolCard call={call} state={outcome.startsWith("Error: ") ? "failed" : "done"} outcome={outcome} scope={scope}>
          <Files chat={scope.chat} message={entry} />
        </ToolCard>
      );
    }
  }
});

function ReplyRow({ message, scope: { commands } }: { message: Message & { role: "assistant" }; scope: Scope }): VNode {
  const { reasoning, content, toolCalls, providerCalls, sources, finishReason, author } = message;
  const isEmpty = content.trim() === "" && finishReason === "stop" && !providerCalls?.length;
  const tag = isEmpty ? "The reply was empty" : author ? `Written by ${author}` : CUT_OFF[finishReason];
  return (
    <article class="assistant">
      {reasoning && <Reasoning text={reasoning} />}
      {providerCalls?.map((call) => (
        <ToolCard
          key={call.id}
          call={call}
          state={call.error ? "failed" : "done"}
          outcome={call.error ?? call.result}
        />
      ))}
      {content && <Markdown text={content} />}
      <Sources sources={sources} />
      {toolCalls.length === 0 && (
        <footer>
          {tag && <span class="tag">{tag}</span>}
          {commands && <IconButton icon="again" label="Regenerate" onClick={() => commands.rewind(message)} />}
          {commands && <IconButton icon="fork" label="Fork from here" onClick={() => commands.fork(message)} />}
        </footer>
      )}
    </article>
  );
}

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
        <button type="button" onClick={onRetry}>
          Go on
        </button>
      )}
    </p>
  );
}
