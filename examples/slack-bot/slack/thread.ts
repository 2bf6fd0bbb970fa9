import type { AnyMessageBlock, SlackAPIClient } from "slack-edge";
import { type SlackEnv, slackOf } from "./api.ts";
import { partsOf } from "./text.ts";

/** The bot's messages in a thread, by the `block_id` of their first block. */
type Posted = Map<string, { ts: string; text?: string }>;

/** Writes to one Slack thread. Slack has no idempotency keys, so a message is found again by its `block_id`. */
export class Thread {
  readonly #slack: SlackAPIClient;
  readonly #pauseMs: number;
  readonly #to: { channel: string; thread_ts: string };
  #posted: Posted | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(env: SlackEnv, conversationId: string) {
    const [channel = "", thread_ts = ""] = conversationId.split("-");
    this.#slack = slackOf(env);
    this.#pauseMs = env.PAUSE_MS;
    this.#to = { channel, thread_ts };
  }

  /** Makes the messages under `key` read `text`, by posting, updating and deleting them. */
  show(key: string, text: string): Promise<void> {
    return this.#inOrder(async (posted) => {
      const parts = partsOf(text);
      for (const [index, part] of parts.entries()) await this.#write(posted, `${key}/${index}`, part);
      for (const [id, { ts }] of [...posted].reverse()) {
        if (!id.startsWith(`${key}/`) || Number(id.slice(key.length + 1)) < parts.length) continue;
        await this.#slack.chat.delete({ channel: this.#to.channel, ts });
        posted.delete(id);
      }
    });
  }

  /** Posts a text with fields and buttons, unless it is there already. It may have been answered since. */
  ask(key: string, text: string, controls: AnyMessageBlock[]): Promise<void> {
    const parts = partsOf(text);
    return this.#inOrder(async (posted) => {
      for (const [index, part] of parts.entries()) {
        const id = `${key}/${index}`;
        if (!posted.has(id)) await this.#write(posted, id, part, index === parts.length - 1 ? controls : []);
      }
    });
  }

  pause(): Promise<void> {
    return scheduler.wait(this.#pauseMs);
  }

  async upload(filename: string, file: Blob): Promise<void> {
    await this.#slack.files.uploadV2({ channel_id: this.#to.channel, thread_ts: this.#to.thread_ts, filename, file });
  }

  async #write(posted: Posted, id: string, text: string, more: AnyMessageBlock[] = []): Promise<void> {
    const old = posted.get(id);
    if (old?.text === text) return;
    const section: AnyMessageBlock = { type: "section", block_id: id, text: { type: "mrkdwn", text, verbatim: true } };
    const message = { channel: this.#to.channel, text, parse: "none" as const, blocks: [section, ...more] };
    const { ts = "" } = old
      ? await this.#slack.chat.update({ ...message, ts: old.ts })
      : await this.#slack.chat.postMessage({ ...message, ...this.#to, unfurl_links: false, unfurl_media: false });
    posted.set(id, { ts, text });
    await this.pause();
  }

  #inOrder(work: (posted: Posted) => Promise<void>): Promise<void> {
    const done = this.#queue.then(async () => {
      this.#posted ??= await this.#read();
      await work(this.#posted);
    });
    this.#queue = done.catch(() => {
      // A request that failed may still have posted its message, so the thread has to be read again.
      this.#posted = undefined;
      return this.pause();
    });
    return done;
  }

  async #read(): Promise<Posted> {
    const posted: Posted = new Map();
    let cursor: string | undefined;
    do {
      const page = await this.#slack.conversations.replies({
        channel: this.#to.channel,
        ts: this.#to.thread_ts,
        cursor,
      });
      for (const { bot_id, ts, text, blocks } of page.messages ?? [])
        if (bot_id && ts && blocks?.[0]?.block_id) posted.set(blocks[0].block_id, { ts, text });
      cursor = page.response_metadata?.next_cursor;
    } while (cursor);
    return posted;
  }
}
