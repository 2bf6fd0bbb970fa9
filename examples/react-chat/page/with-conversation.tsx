import { type ReactNode, useState } from "react";
import type { Attachment, HistoryEntry } from "turnlog/client";
import { type Conversation, useConversation, useFileUrl } from "turnlog/react";
import { Approval, Composer, Status } from "./parts.tsx";

export function WithConversation({ id }: { id: string }): ReactNode {
  const chat = useConversation(id);
  const [uploaded, setUploaded] = useState<number>();

  async function send(content: string, files: FileList): Promise<void> {
    const uploads = Array.from(files, (file) => chat.upload(file, { onProgress: setUploaded }));
    const attachments = await Promise.all(uploads).finally(() => setUploaded(undefined));
    await chat.send({ content, attachments });
  }

  return (
    <>
      {chat.before && (
        <button type="button" onClick={() => chat.loadOlder()}>
          Older messages
        </button>
      )}
      {chat.history.map((entry) => (
        <Entry key={entry.id} entry={entry} chat={chat} />
      ))}
      {chat.reply?.content && <p className="assistant">{chat.reply.content}</p>}
      {chat.pendingCalls.map((call) => (
        <Approval
          key={call.id}
          what={`${call.name} ${call.arguments}`}
          answer={(approved) => chat.answer(call.id, { approved })}
        />
      ))}
      {[...chat.queued, ...chat.sending].map(
        ({ id, content, job }) =>
          !job && (
            <p key={id} className="user sending">
              {content}
            </p>
          ),
      )}
      {uploaded !== undefined && <progress value={uploaded} aria-label="Upload" />}
      {chat.connection === "closed" && chat.error && <p role="alert">{chat.error.message}</p>}
      <Status conversation={chat} />
      <Composer chat={chat} send={send} isRunning={chat.status === "running"} />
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
      return entry.content && <p className="assistant">{entry.content}</p>;
    case "tool":
      return <p className="note">Used {entry.toolCall.name}</p>;
    case "job":
      return <p className="note">{entry.job?.name} has ended</p>;
    case "ending":
      return entry.error ? (
        <p role="alert">{entry.error.message}</p>
      ) : (
        <p className="note">{entry.detail ?? "Stopped"}</p>
      );
  }
}

function Photo({ photo, chat }: { photo: Attachment; chat: Conversation }): ReactNode {
  return <img src={useFileUrl(chat, photo).url} alt={photo.name} />;
}
