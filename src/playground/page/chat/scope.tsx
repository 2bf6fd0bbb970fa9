// The context that a conversation's rows share, and the commands to regenerate, edit and fork.
import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { type Chat, type Client, createId, type Message } from "turnlog/client";
import type { SignInClient } from "turnlog/client/sign-in";
import { addressOf } from "../document.ts";
import type { Attempt } from "../hooks.ts";
import { type Choice, type Loss, lossOf, RewindDialog } from "./rewind.tsx";

/** The same object in every render, so that the rows need not render again. */
export interface Scope {
  chat: Chat;
  attempt: Attempt;
  renderChild(id: string): VNode;
  /** These three are absent in a sub-agent's conversation, because nobody may write to it. */
  commands?: Commands;
  account?: Account;
  redact?(message: Pick<Message, "id">): void;
}

/** The page's user, and that user's sign-ins to MCP servers. */
export interface Account {
  userId: string;
  signIns: SignInClient;
}

interface Commands {
  /** Regenerates the reply to a message. With `edit`, it changes the message first. */
  rewind(message: Message, edit?: { content: string; onStarted(): void }): void;
  fork(message: Message): void;
}

/** Returns the commands, and the confirmation dialog that is shown before later messages or open work are discarded. */
export function useCommands(client: Client, chat: Chat, attempt: Attempt): [Commands, VNode | undefined] {
  const [question, setQuestion] = useState<{ loss: Loss; answer(choice: Choice): void }>();
  const commands = useMemo<Commands>(() => {
    async function fork(messageId: string, prepare?: (copy: Chat) => Promise<unknown>): Promise<void> {
      const { id } = await chat.fork({ messageId });
      await prepare?.(client.chat(id));
      location.hash = addressOf(id);
    }
    return {
      fork: ({ id }) => void attempt(() => fork(id)),
      async rewind(message, edit) {
        const loss = lossOf(chat.getSnapshot(), message);
        const endsWork = loss.scheduled.length + loss.jobs.length > 0;
        // An edit's form has already said that what follows is replaced.
        const asks = endsWork || (loss.laterMessages > 0 && (!edit || loss.tools.length > 0));
        const choice = asks ? await new Promise<Choice>((answer) => setQuestion({ loss, answer })) : "replace";
        setQuestion(undefined);
        if (!choice) return;
        // "Try again" repeats the id, so the turn runs once even if the first request had arrived.
        const input = { id: createId(), messageId: message.id, content: edit?.content };
        await attempt(async () => {
          await (choice === "fork" ? fork(message.id, (copy) => copy.regenerate(input)) : chat.regenerate(input));
          edit?.onStarted();
        });
      },
    };
  }, [client, chat]);
  return [commands, question && <RewindDialog {...question} />];
}
