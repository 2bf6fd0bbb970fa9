import { createEvent } from "../../events/event.ts";
import type { Desc } from "../../events/schema.ts";
import type { ToolCall } from "../../events/values.ts";
import type { Feed } from "../../log/feed.ts";
import type { ModelDelta } from "../../models/model.ts";

type DeltaDesc = Desc<"AssistantMessageDelta" | "ReasoningDelta" | "ToolCallDelta">;

/**
 * Publishes a reply's deltas. The first of each part goes out at once; the others are held for at most `mergeMs`
 * and go out as one, because a frame costs far more than the text in it.
 */
export class DeltaStream {
  readonly #feed: Feed;
  readonly #fields: { id: string; turn: string };
  readonly #mergeMs: number;
  /** The text, the reasoning or the call that the last delta belonged to. */
  #part: string | undefined;
  #held: DeltaDesc | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  /** When what is held must be out. */
  #dueAt = 0;
  #addedAt = 0;

  constructor(feed: Feed, fields: { id: string; turn: string }, mergeMs: number) {
    this.#feed = feed;
    this.#fields = fields;
    this.#mergeMs = mergeMs;
    feed.beginReply(fields.turn);
  }

  add({ kind, content }: ModelDelta, call: ToolCall | undefined): void {
    const part = call?.id ?? kind;
    const first = part !== this.#part;
    if (content === "" && !(first && call)) return;
    const now = Date.now();
    const nextExpectedAt = now + (now - this.#addedAt);
    this.#addedAt = now;
    if (first) this.flush();
    this.#part = part;
    if (this.#held) this.#held.content += content;
    else {
      this.#dueAt = now + this.#mergeMs;
      this.#held = call
        ? { type: "ToolCallDelta", content, toolCallId: call.id, name: call.name }
        : { type: kind === "text" ? "AssistantMessageDelta" : "ReasoningDelta", content };
    }
    // If the next delta will be too late to join, waiting would only cost a wake for the timer.
    if (first || nextExpectedAt >= this.#dueAt) this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), this.#mergeMs);
  }

  flush(): void {
    const desc = this.#held;
    if (!desc) return;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#held = this.#timer = undefined;
    this.#feed.publishDelta(createEvent(desc, this.#fields), desc.content.length);
  }
}
