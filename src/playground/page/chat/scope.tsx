// The context that a conversation's rows share, and the commands to regenerate, edit and fork.
import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Chat, Client, Message } from "turnlog/client";
import { Dialog } from "../controls.tsx";
import { addressOf } from "../document.ts";
import type { Attempt } from "../hooks.ts";

/** The same object in every render, so that the rows need not render again. */
export interface Scope {
  chat: Chat;
  attempt: Attempt;
  renderChild(id: string): VNode;
  /** Absent in a sub-agent's conversation, because nobody may write to it. */
  commands?: Commands;
  redact?(message: Pick<Message, "id">): void;
}

interface Commands {
  /**
   * Regenerates the reply to a message. With `content`, it edits the message first. Returns whether the new turn has
   * started.
   */
  rewind(message: Message, content?: string): Promise<boolean>;
  fork(message: Message): void;
}

type Choice = "replace" | "fork" | undefined;

/** What a rewind would take out of the history. */
interface RewindPrompt {
  laterMessages: number;
  tools: string[];
  answer(choice: Choice): void;
}

function lossOf(messages: Message[], { seq }: Message): Omit<RewindPrompt, "answer"> {
  const lost = messages.slice(messages.findLastIndex((each) => each.role === "user" && each.seq <= seq) + 1);
  const ran = lost.flatMap((each) =>
    each.role === "tool" && !["denied", "not_run", "invalid_call"].includes(each.code ?? "") ? each.toolCall.name : [],
  );
  return { laterMessages: lost.filter(({ role }) => role === "user").length, tools: [...new Set(ran)] };
}

/** Returns the commands, and the confirmation dialog that is shown before later messages are discarded. */
export function useCommands(client: Client, chat: Chat, attempt: Attempt): [Commands, VNode | undefined] {
  const [question, setQuestion] = useState<RewindPrompt>();
  const commands = useMemo<Commands>(() => {
    async function fork(messageId: string, prepare?: (copy: Chat) => Promise<unknown>): Promise<void> {
      const { id } = await chat.fork({ messageId });
      await prepare?.(client.chat(id));
      location.hash = addressOf(id);
    }
    return {
      fork: ({ id }) => void attempt(fork(id)),
      async rewind(message, content) {
        const loss = lossOf(chat.getSnapshot().messages, message);
        // An edit's form has already said that what follows is replaced.
        const asks = loss.laterMessages > 0 && (content === undefined || loss.tools.length > 0);
        const choice = asks ? await new Promise<Choice>((answer) => setQuestion({ ...loss, answer })) : "replace";
        setQuestion(undefined);
        if (!choice) return false;
        const input = { messageId: message.id, content };
        return attempt(choice === "fork" ? fork(message.id, (copy) => copy.regenerate(input)) : chat.regenerate(input));
      },
    };
  }, [client, chat]);
  return [commands, question && <RewindDialog {...question} />];
}

function RewindDialog({ laterMessages, tools, answer }: RewindPrompt): VNode {
  return (
    <Dialog title="Replace what follows?" onClose={() => answer(undefined)}>
      <p>
        {laterMessages === 1 ? "One later message and its reply" : `${laterMessages} later messages and their replies`}{" "}
        will leave this conversation. A fork does it in a copy, and leaves this one as it is.
      </p>
      {tools.length > 0 && (
        <p>
          What these tools did is not undone, and they may run again: <code>{tools.join(", ")}</code>
        </p>
      )}
      <footer>
        <button type="button" onClick={() => answer("replace")}>
          Replace
        </button>
        <button type="button" class="primary" onClick={() => answer("fork")}>
          Fork instead
        </button>
      </footer>
    </Dialog>
  );
}
