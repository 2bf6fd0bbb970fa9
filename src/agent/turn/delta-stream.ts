import type { Feed } from "../../conversation/feed.ts";
import { createEvent } from "../../events/event.ts";
import type { Desc } from "../../events/schema.ts";
import type { ToolCall } from "../../events/values.ts";
import type { ModelDelta } from "../../models/model.ts";

type DeltaDesc = Desc<"AssistantMessageDelta" | "ReasoningDelta" | "ToolCallDelta">;

/**
 * Publishes a reply's deltas. The first of each part goes out at once; those that follow within `mergeMs` go out as
 * one, because a frame costs far more than the text in it.
 */
export class DeltaStream {
  readonly #feed: Feed;
  readonly #fields: { id: string; turn: string };
  readonly #mergeMs: number;
  /** The text, the reasoning or the call that the last delta belonged to. */
  #part: string | undefined;
  #held: DeltaDesc | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #sentAt = 0;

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
    if (!first && this.#held) {
      this.#held.content += content;
      return;
    }
    this.flush();
    this.#part = part;
    this.#held = call
      ? { type: "ToolCallDelta", content, toolCallId: call.id, name: call.name }
      : { type: kind === "text" ? "AssistantMessageDelta" : "ReasoningDelta", content };
    const waitMs = first ? 0 : Math.min(this.#mergeMs, this.#sentAt + this.#mergeMs - Date.now());
    if (waitMs <= 0) this.flush();
    else this.#timer = setTimeout(() => this.flush(), waitMs);
  }

  flush(): void {
    const desc = this.#held;
    if (!desc) return;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#held = this.#timer = undefined;
    const event = createEvent(desc, this.#fields);
    this.#sentAt = event.created;
    this.#feed.publishDelta(event, desc.content.length);
  }
}
