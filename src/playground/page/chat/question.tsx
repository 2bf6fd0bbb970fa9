// A question from a tool or an MCP server, as a form. All of its words are drawn as text.
import type { VNode } from "preact";
import { useId, useMemo, useState } from "preact/hooks";
import type { Answer, Chat, PendingCall } from "turnlog/client";
import { ExternalLink, oncePerClick, Problem } from "../controls.tsx";
import { useAttempt } from "../hooks.ts";
import { answerOf, type Field, fieldsOf, initialTextsOf } from "./question-fields.ts";

/** How an MCP server asks for a visit: a question with no fields, whose last line is the address. */
const ADDRESS_AT_END = /\n(https:\/\/\S+)$/;

export function Question({ call, chat }: { call: PendingCall; chat: Chat }): VNode {
  const { message = "" } = call;
  const fields = useMemo(() => fieldsOf(call.schema), [call.id]);
  const [failure, attempt] = useAttempt();
  const [isSending, setIsSending] = useState(false);
  const address = fields.length === 0 ? ADDRESS_AT_END.exec(message)?.[1] : undefined;

  async function answer(read: () => Answer): Promise<void> {
    if (isSending) return;
    setIsSending(true);
    await attempt(() => chat.answer(call.id, read()));
    setIsSending(false);
  }

  return (
    <form
      class="prompt"
      aria-label="Question"
      onSubmit={(event) => {
        event.preventDefault();
        const form = new FormData(event.currentTarget);
        void answer(() => ({ result: answerOf(fields, (index) => form.getAll(`${index}`).map(String)) }));
      }}
    >
      <p>
        {address ? message.slice(0, -address.length) : message}
        {address && <ExternalLink href={address}>{address}</ExternalLink>}
      </p>
      {fields.map((field, index) => (
        <FieldRow key={index} field={field} name={`${index}`} />
      ))}
      <Problem text={failure?.text} />
      <footer>
        <button type="button" onClick={oncePerClick(() => answer(() => ({ error: "The user declined to answer." })))}>
          Decline
        </button>
        <button type="submit" class="primary">
          {fields.length === 0 ? "Continue" : "Answer"}
        </button>
      </footer>
    </form>
  );
}

type FieldProps = { field: Field; name: string };

function FieldRow({ field, name }: FieldProps): VNode {
  const id = useId();
  const { label, description, isRequired } = field;
  const hint = [description, field.kind === "json" && "Type it as JSON."].filter(Boolean).join(" ");
  const note = hint && <small id={`${id}-hint`}>{hint}</small>;
  const describedBy = hint ? `${id}-hint` : undefined;
  const initial = initialTextsOf(field);
  const checkbox = (text: string, value: string, isChecked: boolean): VNode => (
    <label key={value} class="check">
      <input type="checkbox" name={name} value={value} defaultChecked={isChecked} aria-describedby={describedBy} />
      {text}
    </label>
  );
  if (field.kind === "choices") {
    return (
      <fieldset class="field">
        <legend>{label}</legend>
        {field.options.map((option, at) => checkbox(option.label, `${at}`, initial.includes(`${at}`)))}
        {note}
      </fieldset>
    );
  }
  return (
    <div class="field">
      {field.kind === "checkbox" ? (
        checkbox(label, "true", initial.length > 0)
      ) : (
        <>
          <div>
            <label for={id}>{label}</label> {!isRequired && <small>optional</small>}
          </div>
          {inputOf(field, initial[0], { id, name, required: isRequired, "aria-describedby": describedBy })}
        </>
      )}
      {note}
    </div>
  );
}

type Attributes = { id: string; name: string; required: boolean; "aria-describedby"?: string };

/** The controls keep their own values, so nothing that is typed is lost when the page is drawn again. */
function inputOf(field: Field, initial: string | undefined, attributes: Attributes): VNode {
  switch (field.kind) {
    case "choice":
      return (
        <select {...attributes}>
          <option value="">Choose…</option>
          {field.options.map(({ label }, at) => (
            <option key={at} value={at} {...{ defaultSelected: initial === `${at}` }}>
              {label}
            </option>
          ))}
        </select>
      );
    case "number": {
      const { min, max, step } = field;
      return <input {...attributes} type="number" min={min} max={max} step={step} defaultValue={initial} />;
    }
    case "text":
      return <input {...attributes} {...field.input} autocomplete="off" defaultValue={initial} />;
    default:
      return <textarea {...attributes} rows={2} spellcheck={false} autocapitalize="off" defaultValue={initial} />;
  }
}
