// A call that waits until its user has signed in to an MCP server.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Chat, PendingCall, ToolCall, View } from "turnlog/client";
import { oncePerClick, Problem } from "../controls.tsx";
import { useAttempt } from "../hooks.ts";
import { isWithin } from "./call-looks.tsx";
import type { Account } from "./scope.tsx";

export function SignInPrompt({ call, chat, account }: { call: PendingCall; chat: Chat; account: Account }): VNode {
  const { signIns, userId } = account;
  const [step, setStep] = useState<"inWindow" | "needsCode">();
  const [failure, attempt] = useAttempt();
  if (!call.url) {
    const starter = starterOf(chat.getSnapshot(), call) ?? "the member who started this turn";
    return (
      <div class="prompt">
        <p>{call.message}</p>
        <p class="tag">{starter === userId ? "Getting your link…" : `Waiting for ${starter} to sign in.`}</p>
      </div>
    );
  }

  // Nothing is awaited before `signIn`, or the browser would block the window.
  const signIn = (): unknown =>
    attempt(async () => setStep((await signIns.signIn(call)).confirmed ? "inWindow" : "needsCode"));
  const decline = (): unknown => attempt(() => chat.answer(call.id, { error: "The user declined to sign in." }));
  return (
    <div class="prompt">
      <p>{call.message}</p>
      {step === "inWindow" && <p class="tag">Finish in the other window. The turn then goes on by itself.</p>}
      {step === "needsCode" && <CodeForm onSubmit={(code) => attempt(() => signIns.confirm(code))} />}
      <Problem text={failure?.text} />
      <footer>
        <button type="button" onClick={oncePerClick(decline)}>
          Decline
        </button>
        <button type="button" class="primary" onClick={oncePerClick(signIn)}>
          Sign in
        </button>
      </footer>
    </div>
  );
}

/** Whose message started the turn in which the model made the outer call. A regenerated or continued turn has none. */
function starterOf({ messages }: View, { parent = "" }: PendingCall): string | undefined {
  const isOuter = ({ id }: ToolCall): boolean => isWithin(parent, id);
  const turn = messages.findLast((message) => message.role === "assistant" && message.toolCalls.some(isOuter))?.turn;
  if (turn === undefined) return undefined;
  const first = messages.find((message) => message.turn === turn);
  return first?.role === "user" && !first.steered ? first.author : undefined;
}

function CodeForm({ onSubmit }: { onSubmit(code: string): unknown }): VNode {
  return (
    <form
      class="code"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(`${new FormData(event.currentTarget).get("code")}`);
      }}
    >
      <p class="tag">If the sign-in ends by showing a code, enter the code here.</p>
      <input name="code" aria-label="Code" autocomplete="off" autocapitalize="characters" spellcheck={false} required />
      <button type="submit">Confirm</button>
    </form>
  );
}
