import { type ReactNode, type SubmitEvent, useState } from "react";
import type { Chat, Json, PendingCall } from "turnlog/client";
import { createSignInClient } from "turnlog/client/sign-in";
import { Approval } from "./calls.tsx";
import { Action } from "./parts.tsx";

const { signIn } = createSignInClient();

/** Draws the calls that wait for the user: approvals, questions and sign-ins. */
export function Waiting({ calls, chat }: { calls: PendingCall[]; chat: Chat }): ReactNode {
  const approvals = calls.filter(({ kind }) => kind === "approval");
  const approveAll = (): unknown =>
    chat.answerAll(Object.fromEntries(approvals.map(({ id }) => [id, { approved: true }])));
  return (
    <>
      {approvals.map(({ id, name, arguments: params }) => (
        <Approval key={id} what={`${name} ${params}`} answer={(approved) => chat.answer(id, { approved })} />
      ))}
      {approvals.length > 1 && <Action run={approveAll}>Approve all</Action>}
      {calls
        .filter(({ kind }) => kind === "question" || kind === "signIn")
        .map((call) => (
          <div key={call.id}>
            <p>{call.message ?? "This needs a sign-in."}</p>
            {call.kind === "question" && <Question call={call} chat={chat} />}
            {call.url && <Action run={() => signIn(call)}>Sign in</Action>}{" "}
            <Action run={() => chat.answer(call.id, { error: "The user declined." })}>Decline</Action>
          </div>
        ))}
    </>
  );
}

type Field = { type?: string; enum?: Json[] };

/** A form for a question whose schema is an object of texts, numbers, booleans and choices. */
function Question({ call, chat }: { call: PendingCall; chat: Chat }): ReactNode {
  const [error, setError] = useState<string>();
  const fields = Object.entries<Field>({ ...Object(call.schema?.properties) });
  function submit(event: SubmitEvent<HTMLFormElement>): void {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const result: Record<string, Json> = {};
    for (const [name, { type }] of fields) {
      const text = `${form.get(name) ?? ""}`;
      if (type === "boolean") result[name] = form.has(name);
      else if (text) result[name] = type === "number" || type === "integer" ? Number(text) : text;
    }
    chat.answer(call.id, { result }).catch(({ message }) => setError(message));
  }
  return (
    <form onSubmit={submit}>
      {fields.map(([name, field]) => (
        <label key={name} htmlFor={call.id + name}>
          {name}{" "}
          {field.enum ? (
            <select id={call.id + name} name={name}>
              {field.enum.map((choice) => (
                <option key={`${choice}`}>{`${choice}`}</option>
              ))}
            </select>
          ) : (
            <input id={call.id + name} name={name} type={field.type === "boolean" ? "checkbox" : "text"} />
          )}
        </label>
      ))}
      <button type="submit">Answer</button>
      {error && <span role="alert">{error}</span>}
    </form>
  );
}
