// What the AI SDK and AG-UI mappings share. Both clients send their whole history; only what is new becomes a command.

import { TurnlogError } from "../common/error.ts";
import { execute, type Input } from "../conversation/commands.ts";
import type { Runner } from "../conversation/runner.ts";
import type { MessageInput } from "../events/inputs.ts";
import { publicView } from "../events/privacy.ts";
import type { AgentEvent } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { turnKey } from "../log/history.ts";
import type { Receipt } from "../log/pages.ts";
import { isDue, type State } from "../log/state.ts";
import type { Encoder } from "./encoder.ts";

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

export function isKnown({ log }: Runner, messageId: string): boolean {
  return log.find(turnKey(messageId)) !== undefined;
}

/** Frontends retry by regenerating, so a message that never arrived is sent for the first time. */
export function submit(
  runner: Runner,
  message: NonNullable<Intent["message"]>,
  { turn, again }: Intent,
  user: User,
): Promise<Receipt> {
  if (!again || !isKnown(runner, message.id)) return execute(runner, "send", message, user);
  const edit = again === "edit" && { attachments: [], ...message };
  return execute(runner, "regenerate", { ...edit, id: turn, messageId: message.id }, user);
}

/** For `catch`: an id that was used with another body gives nothing, and any other error goes on. */
export function ignoreConflict(error: unknown): undefined {
  if (error instanceof TurnlogError && error.code === "conflict") return undefined;
  throw error;
}

/** Gives the answers in order. The last receipt tells whether a turn goes on. */
export async function answerAll(
  runner: Runner,
  answers: Answer[],
  turn: string,
  user: User,
): Promise<Receipt | undefined> {
  let receipt: Receipt | undefined;
  for (const answer of answers) receipt = await execute(runner, "answer", { ...answer, id: turn }, user);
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
  opening: readonly object[],
  encode: (event: AgentEvent) => string,
  headers?: Record<string, string>,
): Encoder {
  let unsent = framesOf(opening);
  return {
    headers,
    frame({ event }) {
      const shown = publicView(event);
      const text = unsent + (shown ? encode(shown) : "");
      unsent = "";
      return text;
    },
  };
}
