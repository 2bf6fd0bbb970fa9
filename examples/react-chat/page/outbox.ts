import { useRef, useState } from "react";
import { createId } from "turnlog/client";
import type { Conversation } from "turnlog/react";

interface Draft {
  id: string;
  content: string;
  files: File[];
}

interface Outbox {
  /** The messages that the server does not have yet, oldest first. */
  drafts: Draft[];
  /** Why the oldest of them was not sent. */
  error?: Error;
  /** How much of a photo has been uploaded. */
  uploaded?: number;
  send(content: string, files: FileList): void;
  /** Sends the drafts in order, and stops at the first that fails. */
  flush(): Promise<void>;
  discard(id: string): void;
}

/** Keeps each message, with its photos, until the server has it. A draft keeps its id, so sending it again is safe. */
export function useOutbox(chat: Conversation): Outbox {
  const [drafts, setDrafts] = useState<Draft[]>([]);
  const [error, setError] = useState<Error>();
  const [uploaded, setUploaded] = useState<number>();
  const queue = useRef({ drafts, flushed: Promise.resolve() }).current;

  function keep(kept: Draft[]): void {
    queue.drafts = kept;
    setDrafts(kept);
  }
  const discard = (id: string): void => keep(queue.drafts.filter((draft) => draft.id !== id));

  async function sendAll(): Promise<void> {
    setError(undefined);
    for (let draft = queue.drafts[0]; draft; draft = queue.drafts[0]) {
      const uploads = draft.files.map((file) => chat.upload(file, { onProgress: setUploaded }));
      const attachments = await Promise.all(uploads).finally(() => setUploaded(undefined));
      await chat.send({ id: draft.id, content: draft.content, attachments });
      discard(draft.id);
    }
  }

  function flush(): Promise<void> {
    queue.flushed = queue.flushed.then(sendAll).catch(setError);
    return queue.flushed;
  }

  function send(content: string, files: FileList): void {
    keep([...queue.drafts, { id: createId(), content, files: [...files] }]);
    void flush();
  }

  // A message may have arrived although its response was lost.
  const stored = [...chat.messages, ...chat.queued];
  const unsent = drafts.filter(({ id }) => !stored.some((message) => message.id === id));
  return { drafts: unsent, error: unsent.length > 0 ? error : undefined, uploaded, send, flush, discard };
}
