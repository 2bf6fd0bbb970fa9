import { Fragment, type ReactNode } from "react";
import { type Attachment, callOf, type HistoryEntry } from "turnlog/client";
import { type Conversation, useConversation, useFileUrl } from "turnlog/react";
import { Call } from "./calls.tsx";
import { useOutbox } from "./outbox.ts";
import { Action, Composer, Status } from "./parts.tsx";
import { Waiting } from "./waiting.tsx";

export function WithConversation({ id }: { id: string }): ReactNode {
  const chat = useConversation(id);
  const { drafts, error, uploaded, send, flush, discard } = useOutbox(chat);
  const accepted = chat.sending.filter((message) => !drafts.some((draft) => draft.id === message.id));
  // An MCP server that was down is named under the entry that came before.
  const notes = Map.groupBy(chat.unavailable, ({ seq }) => chat.history.findLast((entry) => entry.seq < seq));

  return (
    <>
      {chat.before && <Action run={chat.loadOlder}>Older messages</Action>}
      {chat.history.map((entry) => (
        <Fragment key={entry.id}>
          <Entry entry={entry} chat={chat} />
          {notes.get(entry)?.map(({ seq, message }) => (
            <p key={seq} className="note">
              {message}
            </p>
          ))}
        </Fragment>
      ))}
      {chat.reply?.content && <p className="assistant">{chat.reply.content}</p>}
      <Waiting calls={chat.pendingCalls} chat={chat} />
      {[...chat.queued, ...accepted].map(
        ({ id, content, job }) =>
          !job && (
            <p key={id} className="user sending">
              {content}
            </p>
          ),
      )}
      {drafts.map(({ id, content, files }) => (
        <Fragment key={id}>
          <p className="user sending">{[...files.map(({ name }) => `[${name}]`), content].join(" ")}</p>
          {error && (
            <p className="note">
              Not sent. <Action run={() => discard(id)}>Discard</Action>
            </p>
          )}
        </Fragment>
      ))}
      {error && <p role="alert">{error.message}</p>}
      {uploaded !== undefined && <progress value={uploaded} aria-label="Upload" />}
      {chat.connection === "closed" && chat.error && <p role="alert">{chat.error.message}</p>}
      <Status conversation={chat} />
      <Composer
        chat={error ? { stop: chat.stop, canRetry: true, retry: flush } : chat}
        send={send}
        isRunning={chat.status === "running"}
      />
    </>
  );
}

function Entry({ entry, chat }: { entry: HistoryEntry; chat: Conversation }): ReactNode {
  switch (entry.role) {
    case "user":
      return (
        <>
          {entry.attachments?.map((photo) => (
            <Photo key={photo.url} photo={photo} chat={chat} />
          ))}
          <p className="user">{entry.content}</p>
        </>
      );
    case "assistant":
      return (
        <>
          {entry.content && <p className="assistant">{entry.content}</p>}
          {entry.toolCalls.map(({ id, name }) => (
            <Call key={id} name={name} state="unknown" {...callOf(chat, id)} />
          ))}
        </>
      );
    case "tool":
      return null;
    case "job":
      return <p className="note">{entry.job?.name} has ended</p>;
    case "ending":
      // A failure is an alert only until the conversation goes on.
      return entry.error && chat.failure && entry === chat.history.at(-1) ? (
        <p role="alert">{entry.error.message}</p>
      ) : (
        <p className="note">{entry.error?.message ?? entry.detail ?? "Stopped"}</p>
      );
  }
}

function Photo({ photo, chat }: { photo: Attachment; chat: Conversation }): ReactNode {
  return <img src={useFileUrl(chat, photo).url} alt={photo.name} />;
}
