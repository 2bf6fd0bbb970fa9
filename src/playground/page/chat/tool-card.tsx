// One tool call, drawn from the client's entry for it. The page works out no outcome itself.
import type { ComponentChildren, VNode } from "preact";
import { memo } from "preact/compat";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { CallEntry, Json } from "turnlog/client";
import { Problem } from "../controls.tsx";
import { formatBrief, formatValue, isJsonObject, parseOrKeep } from "../format.ts";
import { useSnapshot } from "../hooks.ts";
import { CallActions } from "./call-actions.tsx";
import { isOpenCall, LOOKS, needsPerson, StateMark } from "./call-looks.tsx";
import { type CallDetails, CallReader } from "./call-reader.ts";
import { NestedCalls } from "./nested-calls.tsx";
import type { Scope } from "./scope.tsx";
import { Script, ScriptOutcome, scriptOf } from "./script.tsx";

/** The cards that are expanded. A call's card is mounted again when the call ends, and should stay expanded. */
const expanded = new Set<string>();

type Props = { call: CallEntry; scope: Scope; children?: ComponentChildren };

/** A call that the model has made. */
export const ToolCard = memo(({ call, scope, children }: Props): VNode => {
  const isOpen = isOpenCall(call);
  const reader = useMemo(() => new CallReader(scope.chat, call.id, isOpen), [scope.chat, call.id, isOpen]);
  const details = useSnapshot(reader);
  const hasNested = isOpen && call.calls.length > 0;
  useEffect(() => void (hasNested && reader.readOnce()), [reader, hasNested]);
  const hasEvents = !call.byProvider && call.state !== "writing";
  return (
    <Card call={call} scope={scope} details={details} reader={hasEvents ? reader : undefined}>
      <Problem text={details.problem} onRetry={() => reader.read()} />
      {children}
    </Card>
  );
});

interface CardProps extends Props {
  details: CallDetails;
  /** Is asked for the details when the card is expanded. A nested call's details were read with its outer call's. */
  reader?: CallReader;
}

function Card({ call, scope, details, reader, children }: CardProps): VNode {
  const { name, state, pending, suspended } = call;
  const isOpen = isOpenCall(call);
  // A handler whose nested calls wait is not at work.
  const shownState = state === "running" && needsPerson(call) ? "waiting" : state;
  const key = `${scope.chat.id} ${call.id}`;
  const [chosen, choose] = useState<boolean | undefined>(expanded.has(key) || undefined);
  // A call that waits starts expanded, so that the user sees its arguments. A question or a sign-in has its own words.
  const open = chosen ?? (pending !== undefined && pending.message === undefined && call.arguments !== "{}");
  useEffect(() => void (open && reader?.readOnce()), [open, reader]);
  const input = useMemo(() => parseOrKeep(call.arguments), [call.arguments]);
  const script = scriptOf(name, input);
  const outcome = isOpen ? call.progress : (call.error ?? call.result);
  const child = isOpen ? suspended?.child : details.childOf(call.id);
  function onToggle({ currentTarget: element }: { currentTarget: HTMLDetailsElement }): void {
    if (element.open === open) return;
    expanded[element.open ? "add" : "delete"](key);
    choose(element.open);
  }
  const nested = (calls: CallEntry[]): VNode => (
    <NestedCalls
      calls={calls}
      scope={scope}
      renderCard={(inner) => <Card key={inner.id} call={inner} scope={scope} details={details} />}
    />
  );
  const maxChars = pending ? Infinity : undefined;
  return (
    <div class={`tool ${LOOKS[shownState].tone}`}>
      {/* Following a sub-agent takes one of the browser's few connections, so they open one at a time. */}
      <details open={open} name={suspended?.child && scope.chat.id} onToggle={onToggle}>
        <summary>
          <StateMark state={shownState} />
          <b>{name}</b>
          <span class="input">{pending?.message === undefined && briefOf(input)}</span>
          <Status call={call} outcome={outcome} />
        </summary>
        {open && (
          <>
            {script === undefined ? (
              input !== "" && <pre>{formatValue(input, maxChars)}</pre>
            ) : (
              <Script code={script} error={call.error} maxChars={maxChars} />
            )}
            {child && scope.renderChild(child)}
            {!isOpen && nested(details.finishedIn(call.id))}
            {script !== undefined && !isOpen ? (
              <ScriptOutcome call={call} />
            ) : (
              outcome !== undefined && <pre>{formatValue(outcome)}</pre>
            )}
            {reader && details.isReading && !isOpen && <p class="tag">Reading the call's events…</p>}
          </>
        )}
      </details>
      <CallActions call={call} scope={scope} />
      {call.withdrawn.map(({ content }, index) => (
        <p key={index} class="tag">
          Withdrawn since: {content}
        </p>
      ))}
      {nested(isOpen ? [...details.finishedIn(call.id), ...call.calls] : call.calls)}
      {children}
    </div>
  );
}

const briefOf = (input: Json): string =>
  formatBrief(input instanceof Object ? Object.values(input).map(formatBrief).join(", ") : input);

/** The end of a card's first line. MCP-style progress (`{ progress?, total?, message? }`) is shown as a bar and a text. */
function Status({ call, outcome }: { call: CallEntry; outcome: Json | undefined }): VNode {
  const { label, needsLabel } = LOOKS[call.state];
  const { progress: value, total: max, message } = isJsonObject(call.progress) && isOpenCall(call) ? call.progress : {};
  const hasBar = typeof value === "number" && typeof max === "number" && max > 0;
  const text = needsLabel ? label : (message ?? (hasBar ? `${value} / ${max}` : outcome));
  return (
    <>
      {hasBar && <progress aria-label={`Progress of ${call.name}`} value={value} max={max} />}
      {text !== undefined && <span class="outcome">{formatBrief(text)}</span>}
    </>
  );
}
