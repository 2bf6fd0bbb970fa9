// What has been typed and attached in a conversation. A draft, its uploads and its sends all continue while another
// conversation is open.
import { type Attachment, type Chat, type Client, createId, type OutgoingMessage } from "turnlog/client";
import { problemOf, type Watchable } from "../hooks.ts";

interface DraftFile {
  key: string;
  name: string;
  /** How much has been uploaded, from 0 to 1. */
  share: number;
  attachment?: Attachment;
  stop: AbortController;
}

interface Contents {
  content: string;
  files: DraftFile[];
  /** Why the last send or upload failed. */
  problem?: string;
}

export class Draft implements Watchable<Contents> {
  chat: Chat;
  #client: Client;
  #contents: Contents = { content: "", files: [] };
  /** The last message that failed to send and was put back in the message box. */
  #failedMessage: OutgoingMessage | undefined;
  readonly #listeners = new Set<() => void>();

  constructor(client: Client, id: string) {
    this.#client = client;
    this.chat = client.chat(id);
  }

  readonly getSnapshot = (): Contents => this.#contents;

  readonly subscribe = (onChange: () => void): (() => void) => {
    this.#listeners.add(onChange);
    return () => this.#listeners.delete(onChange);
  };

  get canSend(): boolean {
    const { content, files } = this.#contents;
    return (content.trim() !== "" || files.length > 0) && files.every(({ attachment }) => attachment);
  }

  change(change: Partial<Contents>): void {
    this.#contents = { ...this.#contents, ...change };
    for (const listener of this.#listeners) listener();
  }

  /** Replaces the client after a change of token, and keeps the text and the files. */
  setClient(client: Client): void {
    if (client === this.#client) return;
    this.#client = client;
    this.chat = client.chat(this.chat.id);
    this.change({ problem: undefined });
  }

  attach(files: Iterable<File>): void {
    for (const file of files) void this.#upload(file);
  }

  detach({ key, stop }: DraftFile): void {
    stop.abort();
    this.change({ files: this.#contents.files.filter((file) => file.key !== key) });
  }

  async send(verb: "send" | "steer"): Promise<void> {
    const { content, files } = this.#contents;
    const attachments = files.length > 0 ? files.flatMap(({ attachment }) => attachment ?? []) : undefined;
    // A send that seemed to fail may have arrived. With the same id, sending it again is harmless.
    const again = { ...this.#failedMessage, content, attachments };
    const message =
      JSON.stringify(again) === JSON.stringify(this.#failedMessage) ? again : { ...again, id: createId() };
    this.#failedMessage = undefined;
    this.change({ content: "", files: [], problem: undefined });
    try {
      await this.chat[verb](message);
    } catch (error) {
      const problem = `Not sent. ${problemOf(error)}`;
      const since = this.#contents;
      // Failed messages are put back in the order in which they were written, before any text that was typed since.
      const texts = this.#failedMessage ? [since.content, content] : [content, since.content];
      this.#failedMessage = message;
      this.change({ content: texts.filter(Boolean).join("\n"), files: [...files, ...since.files], problem });
    }
  }

  async #upload(file: File): Promise<void> {
    const entry: DraftFile = { key: createId(), name: file.name, share: 0, stop: new AbortController() };
    const { signal } = entry.stop;
    const update = (change: Partial<DraftFile>): void =>
      this.change({
        files: this.#contents.files.map((each) => (each.key === entry.key ? { ...each, ...change } : each)),
      });
    this.change({ files: [...this.#contents.files, entry], problem: undefined });
    try {
      update({ attachment: await this.chat.upload(file, { signal, onProgress: (share) => update({ share }) }) });
    } catch (error) {
      if (signal.aborted) return;
      this.detach(entry);
      this.change({ problem: `${file.name} was not attached. ${problemOf(error)}` });
    }
  }
}

const drafts = new Map<string, Draft>();

export function draftOf(client: Client, id: string): Draft {
  const draft = drafts.get(id) ?? new Draft(client, id);
  draft.setClient(client);
  drafts.set(id, draft);
  return draft;
}

export function forgetDraft(id: string): void {
  drafts.delete(id);
}
