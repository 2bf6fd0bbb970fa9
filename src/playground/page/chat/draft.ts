// What has been typed and attached in a conversation. A draft, its uploads and its sends all continue while another
// conversation is open.
import { type Attachment, type Chat, createId, hasMessage, type View } from "turnlog/client";
import { problemOf, type Watchable } from "../hooks.ts";

interface DraftFile {
  key: string;
  name: string;
  /** How much has been uploaded, from 0 to 1. */
  share: number;
  attachment?: Attachment;
}

interface Outgoing {
  id: string;
  verb: "send" | "steer";
  content: string;
  files: DraftFile[];
}

/** All of this is JSON, so that a draft can be stored. */
export interface DraftContents {
  content: string;
  files: DraftFile[];
  /** The messages that are on their way. */
  sending: Outgoing[];
  /** The messages that failed to send and were put back in the message box. They may have arrived even so. */
  unsent: (Outgoing & { problem: string })[];
  /** Why each failed upload of the latest selection failed. */
  uploadProblems: string[];
}

const EMPTY: DraftContents = { content: "", files: [], sending: [], unsent: [], uploadProblems: [] };

export class Draft implements Watchable<DraftContents> {
  /** It is replaced after a change of token. */
  chat: Chat;
  #contents = EMPTY;
  readonly #uploads = new Map<string, AbortController>();
  readonly #listeners = new Set<() => void>();

  constructor(chat: Chat) {
    this.chat = chat;
  }

  readonly getSnapshot = (): DraftContents => this.#contents;

  readonly subscribe = (onChange: () => void): (() => void) => {
    this.#listeners.add(onChange);
    return () => this.#listeners.delete(onChange);
  };

  get canSend(): boolean {
    const { content, files } = this.#contents;
    return (content.trim() !== "" || files.length > 0) && files.every(({ attachment }) => attachment);
  }

  change(change: Partial<DraftContents>): void {
    this.#contents = { ...this.#contents, ...change };
    for (const listener of this.#listeners) listener();
  }

  /** Continues after a reload. A message that was on its way keeps its id, so it runs once even if it had arrived. */
  restore({ content, files, sending, unsent }: DraftContents): void {
    const cutOff = files.filter(({ attachment }) => !attachment);
    const uploadProblems = cutOff.map(
      ({ name }) => `${name} was not attached. The page was reloaded during its upload.`,
    );
    this.change({ content, files: files.filter(({ attachment }) => attachment), unsent, uploadProblems });
    for (const message of sending) void this.#deliver(message);
  }

  attach(files: Iterable<File>): void {
    this.change({ uploadProblems: [] });
    for (const file of files) void this.#upload(file);
  }

  detach({ key }: DraftFile): void {
    this.#uploads.get(key)?.abort();
    this.change({ files: this.#contents.files.filter((file) => file.key !== key) });
  }

  send(verb: Outgoing["verb"]): void {
    const { content, files, unsent } = this.#contents;
    // With the same id, sending a message again is harmless.
    const same = unsent.find((each) => JSON.stringify([each.content, each.files]) === JSON.stringify([content, files]));
    this.change({ content: "", files: [], unsent: [], uploadProblems: [] });
    void this.#deliver({ id: same?.id ?? createId(), verb, content, files });
  }

  /**
   * Sends a text that was not typed, with the attached files, and leaves the typed text as it is. During an upload the
   * text goes into the message box instead, so that it is not sent without the file.
   */
  sendText(content: string): void {
    const { files, content: typed } = this.#contents;
    if (files.some(({ attachment }) => !attachment)) {
      this.change({ content: [typed, content].filter(Boolean).join("\n") });
      return;
    }
    this.change({ files: [] });
    void this.#deliver({ id: createId(), verb: "send", content, files });
  }

  /** Takes each message that seemed to fail out of the message box again, if `view` shows that it did arrive. */
  dropArrived(view: View): void {
    for (const arrived of this.#contents.unsent.filter(({ id }) => hasMessage(view, id))) {
      const { content, files, unsent } = this.#contents;
      this.change({
        content: `\n${content}\n`.replace(`\n${arrived.content}\n`, "\n").slice(1, -1),
        files: files.filter(({ key }) => !arrived.files.some((file) => file.key === key)),
        unsent: unsent.filter((each) => each !== arrived),
      });
    }
  }

  async #deliver(message: Outgoing): Promise<void> {
    const { id, verb, content, files } = message;
    const attachments = files.length > 0 ? files.flatMap(({ attachment }) => attachment ?? []) : undefined;
    this.change({ sending: [...this.#contents.sending, message] });
    try {
      await this.chat[verb]({ id, content, attachments });
    } catch (error) {
      const since = this.#contents;
      // Failed messages are put back in the order in which they were written, before any text that was typed since.
      const texts = since.unsent.length > 0 ? [since.content, content] : [content, since.content];
      this.change({
        content: texts.filter(Boolean).join("\n"),
        files: [...files, ...since.files],
        unsent: [...since.unsent, { ...message, problem: `Not sent. ${problemOf(error)}` }],
      });
    }
    this.change({ sending: this.#contents.sending.filter((each) => each !== message) });
  }

  async #upload(file: File): Promise<void> {
    const entry: DraftFile = { key: createId(), name: file.name, share: 0 };
    const stop = new AbortController();
    const { signal } = stop;
    const update = (change: Partial<DraftFile>): void =>
      this.change({
        files: this.#contents.files.map((each) => (each.key === entry.key ? { ...each, ...change } : each)),
      });
    this.#uploads.set(entry.key, stop);
    this.change({ files: [...this.#contents.files, entry] });
    try {
      update({ attachment: await this.chat.upload(file, { signal, onProgress: (share) => update({ share }) }) });
    } catch (error) {
      if (signal.aborted) return;
      this.detach(entry);
      const problem = `${file.name} was not attached. ${problemOf(error)}`;
      this.change({ uploadProblems: [...this.#contents.uploadProblems, problem] });
    } finally {
      this.#uploads.delete(entry.key);
    }
  }
}
