// What the AI SDK and AG-UI mappings share. Both clients send their whole history; only what is new becomes a command.

import { TurnlogError } from "../common/error.ts";
import type { Input } from "../conversation/commands.ts";
import { endsReply } from "../events/event.ts";
import type { MessageInput } from "../events/inputs.ts";
import type { AgentEvent, Desc } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { isDue } from "../log/messages.ts";
import type { Receipt } from "../log/pages.ts";
import type { State } from "../log/state.ts";
import type { ConversationPort, Encoder } from "./port.ts";
import type { ShownFiles } from "./shown-files.ts";

/** Far more calls than one reply makes. It bounds the look-ups that one request can cause. */
export const MAX_ANSWERS = 1_000;

export type Answer = Input<"answer">;

/** What is new in a request, checked as on the native routes. */
export interface Intent {
  /** The id for a turn that no message names. It lets the Worker send the request again. */
  turn: string;
  message?: MessageInput & { id: string };
  /** Answer `message` again, as it is stored or as it is given. */
  again?: "regenerate" | "edit";
  /** The client does not say whether this is an edit, or a message that it sends again for want of a reply. */
  mayBeRepeat?: boolean;
  answers: Answer[];
}

export function isKnown(conversation: ConversationPort, messageId: string): boolean {
  return conversation.seqOfTurn(messageId) !== undefined;
}

/** Frontends retry by regenerating, so a message that never arrived is sent for the first time. */
export function submit(
  conversation: ConversationPort,
  message: NonNullable<Intent["message"]>,
  { turn, again }: Intent,
  user: User,
): Promise<Receipt> {
  if (!again || !isKnown(conversation, message.id)) return conversation.run("send", message, user);
  const edit = again === "edit" && { attachments: [], ...message };
  return conversation.run("regenerate", { ...edit, id: turn, messageId: message.id }, user);
}

/** For `catch`: an id that was used with another body gives nothing, and any other error goes on. */
export function ignoreConflict(error: unknown): undefined {
  if (error instanceof TurnlogError && error.code === "conflict") return undefined;
  throw error;
}

/** Gives the answers in order. The last receipt tells whether a turn goes on. */
export async function answerAll(
  conversation: ConversationPort,
  answers: Answer[],
  turn: string,
  user: User,
): Promise<Receipt | undefined> {
  let receipt: Receipt | undefined;
  for (const answer of answers) receipt = await conversation.run("answer", { ...answer, id: turn }, user);
  return receipt;
}

/** The turn that runs, or is about to. */
export function runningTurn({ turn, waiting, queue }: State): string | undefined {
  return waiting ? undefined : (turn?.id ?? queue.find((message) => isDue(message, Date.now()))?.messageId);
}

/** JSON has no raw line break, so no text can end its frame or start another. */
export function framesOf(items: readonly object[]): string {
  return items.map((item) => `data: ${JSON.stringify(item)}\n\n`).join("");
}

/** An encoder for one follower, whose `encode` never sees anything private. `opening` goes before the first event. */
export function frontendEncoder(
  conversation: ConversationPort,
  { expand }: ShownFiles,
  opening: readonly object[],
  encode: (event: AgentEvent) => string,
  headers?: Record<string, string>,
): Encoder {
  let unsent = framesOf(opening);
  return {
    headers,
    expand,
    frame({ event }) {
      const shown = conversation.publicEvent(event);
      const text = unsent + (shown ? encode(shown) : "");
      unsent = "";
      return text;
    },
  };
}

/** The reasoning, the text or one call of the reply `replyId`. A call's `id` is its own. */
export interface Part {
  kind: "reasoning" | "text" | "call";
  id: string;
  replyId: string;
  name?: string;
}

/** `drop` takes back all that was sent of the reply. Every part is closed before it. */
export type Change =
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
 * What one follower has been sent of the reply in progress. Frontends build a reply of parts that open, grow and close,
 * and that can be dropped but never rewritten.
 */
export class ReplyParts {
  readonly #sent = new Map<string, Piece>();
  readonly #open = new Map<string, Part>();

  /** The changes that bring the follower up to `event`, whether it got all of a reply's deltas, some or none. */
  add(event: AgentEvent): Change[] {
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

  #grow([part, content]: Piece): Change[] {
    const changes: Change[] = [];
    if (!this.#open.has(part.id)) {
      // Providers interleave the arguments of calls, so only those stay open.
      changes.push(...this.#close(({ kind }) => kind !== "call"), { type: "open", part });
      this.#open.set(part.id, part);
    }
    this.#sent.set(part.id, [part, (this.#sent.get(part.id)?.[1] ?? "") + content]);
    if (content !== "") changes.push({ type: "grow", part, content });
    return changes;
  }

  /** A hook may have rewritten the reply, and a cancel cuts its calls: then what was sent is no prefix of it. */
  #complete(whole: Piece[]): Change[] {
    const isPrefix = [...this.#sent.values()].every(([{ id, name }, sent]) =>
      whole.some(([part, text]) => part.id === id && part.name === name && text.startsWith(sent)),
    );
    const changes = isPrefix ? [] : this.#drop();
    for (const [part, text] of whole) {
      const sent = this.#sent.get(part.id)?.[1];
      if (sent !== text) changes.push(...this.#grow([part, text.slice(sent?.length)]));
    }
    this.#sent.clear();
    return [...changes, ...this.#close()];
  }

  #drop(): Change[] {
    const parts = [...this.#sent.values()].map(([part]) => part);
    this.#sent.clear();
    return parts.length > 0 ? [...this.#close(), { type: "drop", parts }] : [];
  }

  #close(applies: (part: Part) => boolean = () => true): Change[] {
    const parts = [...this.#open.values()].filter(applies);
    for (const { id } of parts) this.#open.delete(id);
    return parts.map((part) => ({ type: "close", part }));
  }
}
