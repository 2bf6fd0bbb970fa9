import type { VNode } from "preact";
import type { Chat, Message } from "turnlog/client";
import type { Attempt } from "../hooks.ts";

/** What the rows of one conversation share. It keeps its identity, so that they need not render again. */
export interface Scope {
  chat: Chat;
  attempt: Attempt;
  renderChild(id: string): VNode;
  /** A sub-agent's conversation has none, because nobody may write to it. */
  commands?: {
    /** Answers a message again, or with `content` edits it first. It says whether that has begun. */
    rewind(message: Message, content?: string): Promise<boolean>;
    fork(message: Message): void;
  };
}
