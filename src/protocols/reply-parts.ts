// Turns a reply's events into parts that open, grow and close, which is the form that both frontend protocols use.

import { endsReply } from "../kernel/events/event.ts";
import type { AgentEvent, Desc } from "../kernel/events/schema.ts";

/** The reasoning, the text or one call of the reply `replyId`. For a call, `id` is the call's id. */
export interface Part {
  kind: "reasoning" | "text" | "call";
  id: string;
  replyId: string;
  name?: string;
}

/** `drop` retracts everything that was sent of the reply. Every part is closed before a drop. */
export type PartChange =
  | { type: "open" | "close"; part: Part }
  | { type: "grow"; part: Part; content: string }
  | { type: "drop"; parts: Part[] };

type Piece = [Part, string];

export const reasoningId = (replyId: string): string => `${replyId}:reasoning`;

function piece(kind: "reasoning" | "text", replyId: string, content: string): Piece {
  return [{ kind, id: kind === "text" ? replyId : reasoningId(replyId), replyId }, content];
}

function piecesOf(replyId: string, { reasoning = "", content, toolCalls }: Desc<"AssistantMessage">): Piece[] {
  return [
    ...[piece("reasoning", replyId, reasoning), piece("text", replyId, content)].filter(([, text]) => text !== ""),
    ...toolCalls.map(({ id, name, arguments: text }): Piece => [{ kind: "call", id, replyId, name }, text]),
  ];
}

/**
 * Tracks what one follower has been sent of the reply in progress. A frontend can append to a part or drop it, but
 * cannot rewrite it.
 */
export class ReplyParts {
  readonly #sent = new Map<string, Piece>();
  readonly #open = new Map<string, Part>();
  /** The ids of the parts that the frontend shows, in its order. */
  readonly #shown: string[] = [];
  readonly #splitsReopened: boolean;

  /** With `splitsReopened`, the frontend shows a part that is opened again as another part, as `useChat` does. */
  constructor({ splitsReopened = false }: { splitsReopened?: boolean } = {}) {
    this.#splitsReopened = splitsReopened;
  }

  /** The changes that bring the follower up to `event`, whether it got all of a reply's deltas, some or none. */
  add(event: AgentEvent): PartChange[] {
    const { id, desc } = event;
    switch (desc.type) {
      case "ReasoningDelta":
        return this.#grow(piece("reasoning", id, desc.content));
      case "AssistantMessageDelta":
        return this.#grow(piece("text", id, desc.content));
      case "ToolCallDelta":
        return this.#grow([{ kind: "call", id: desc.toolCallId, replyId: id, name: desc.name }, desc.content]);
      case "AssistantMessage":
        return this.#complete(piecesOf(id, desc));
      default:
        return endsReply(event) ? this.#drop() : [];
    }
  }

  #grow([part, content]: Piece): PartChange[] {
    const changes: PartChange[] = [];
    if (!this.#open.has(part.id)) {
      // Providers interleave the arguments of several calls, so calls stay open when another part opens.
      changes.push(...this.#close(({ kind }) => kind !== "call"), { type: "open", part });
      this.#open.set(part.id, part);
      if (this.#splitsReopened || !this.#sent.has(part.id)) this.#shown.push(part.id);
    }
    this.#sent.set(part.id, [part, (this.#sent.get(part.id)?.[1] ?? "") + content]);
    if (content !== "") changes.push({ type: "grow", part, content });
    return changes;
  }

  /**
   * Completes the reply. It is dropped and resent if appending cannot produce the stored reply: a hook rewrote it, a
   * cancel cut off its calls, or its parts came in another order, as they do when an output filter holds text back.
   */
  #complete(whole: Piece[]): PartChange[] {
    const isPrefix = [...this.#sent.values()].every(([{ id, name }, sent]) =>
      whole.some(([part, text]) => part.id === id && part.name === name && text.startsWith(sent)),
    );
    const changes = isPrefix ? this.#growTo(whole) : [];
    const isInOrder = this.#shown.every((id, at) => id === whole[at]?.[0].id);
    if (!isPrefix || !isInOrder) changes.push(...this.#drop(), ...this.#growTo(whole));
    this.#forget();
    return [...changes, ...this.#close()];
  }

  #growTo(whole: Piece[]): PartChange[] {
    return whole.flatMap(([part, text]) => {
      const sent = this.#sent.get(part.id)?.[1];
      return sent === text ? [] : this.#grow([part, text.slice(sent?.length)]);
    });
  }

  #forget(): void {
    this.#sent.clear();
    this.#shown.length = 0;
  }

  #drop(): PartChange[] {
    const parts = [...this.#sent.values()].map(([part]) => part);
    this.#forget();
    return parts.length > 0 ? [...this.#close(), { type: "drop", parts }] : [];
  }

  #close(applies: (part: Part) => boolean = () => true): PartChange[] {
    const parts = [...this.#open.values()].filter(applies);
    for (const { id } of parts) this.#open.delete(id);
    return parts.map((part) => ({ type: "close", part }));
  }
}
