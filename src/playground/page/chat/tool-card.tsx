import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type { Answer, Json, PendingCall, SuspendedCall, ToolCall } from "turnlog/client";
import { Icon, oncePerClick, Problem } from "../controls.tsx";
import { formatBrief, formatTime, formatValue } from "../format.ts";
import { useLoaded } from "../hooks.ts";
import type { Scope } from "./scope.tsx";

const ICONS = { running: "spinner", waiting: "pause", done: "check", failed: "cross" } as const;

interface Props {
  call: ToolCall & Partial<SuspendedCall>;
  state: keyof typeof ICONS;
  /** The result, the error or the latest progress. */
  outcome?: Json;
  /** Given if the call may have started a sub-agent. */
  scope?: Scope;
  children?: ComponentChildren;
}

/** The cards that are expanded. A call's card is mounted again when the call ends, and should stay expanded. */
const opened = new Set<string>();

export function ToolCard({ call, state, outcome, scope, children }: Props): VNode {
  const key = `${scope?.chat.id} ${call.id}`;
  // A call that waits for approval starts expanded, so that the user sees its arguments.
  const [open, setOpen] = useState(opened.has(key) || (state === "waiting" && call.arguments !== "{}"));
  const input = parseOrKeep(call.arguments);
  const meter = state === "running" ? meterOf(outcome) : undefined;
  function onToggle({ currentTarget }: { currentTarget: HTMLDetailsElement }): void {
    if (scope) opened[currentTarget.open ? "add" : "delete"](key);
    setOpen(currentTarget.open);
  }
  return (
    <div class={`tool ${state}`}>
      {/* Following a sub-agent takes one of the browser's few connections, so they open one at a time. */}
      <details open={open} name={call.child && scope?.chat.id} onToggle={onToggle}>
        <summary>
          <span class="mark" role="img" aria-label={state}>
            <Icon name={ICONS[state]} />
          </span>
          <b>{call.name}</b>
          <span class="input">
            {formatBrief(input instanceof Object ? Object.values(input).map(formatBrief).join(", ") : input)}
          </span>
          {meter && <progress aria-label={`Progress of ${call.name}`} value={meter.value} max={meter.max} />}
          {outcome !== undefined && <span class="outcome">{meter?.text ?? formatBrief(outcome)}</span>}
        </summary>
        {open && input !== "" && <pre>{formatValue(input, state === "waiting" ? Infinity : undefined)}</pre>}
        {open && scope && <Child call={call} scope={scope} />}
        {open && outcome !== undefined && <pre>{formatValue(outcome)}</pre>}
      </details>
      {children}
    </div>
  );
}

/** Reads MCP-style progress (`{ progress, total, message }`), which is shown as a progress bar. */
function meterOf(data: Json | undefined): { value: number; max: number; text: string } | undefined {
  if (!(data instanceof Object) || Array.isArray(data)) return undefined;
  const { progress: value, total: max, message } = data;
  if (typeof value !== "number" || typeof max !== "number" || max <= 0) return undefined;
  return { value, max, text: formatBrief(message ?? `${value} / ${max}`) };
}

function Child({ call, scope }: Pick<Props, "call"> & { scope: Scope }): VNode {
  const { value: id, problem, reload } = useLoaded(() => scope.chat.childOf(call.id), [call.child]);
  return id ? scope.renderChild(id) : <Problem text={problem} onRetry={reload} />;
}

/** A job or a sub-agent that has not finished. */
export function SuspendedCard({ call, scope }: { call: SuspendedCall; scope: Scope }): VNode {
  const { chat, attempt, commands } = scope;
  const what = call.child ? "A sub-agent is working" : "Working";
  return (
    <ToolCard call={call} state="running" outcome={call.progress} scope={scope}>
      <div class="answer">
        <span title={`It is given up at ${formatTime(call.deadline)}`}>
          {what}
          {call.background && " in the background"}
        </span>
        {commands && (
          <button type="button" onClick={oncePerClick(() => attempt(chat.cancel({ call: call.id })))}>
            Cancel
          </button>
        )}
      </div>
    </ToolCard>
  );
}

export function PendingCard({ call, scope }: { call: PendingCall; scope: Scope }): VNode {
  if (!scope.commands) return <ToolCard call={call} state="waiting" />;
  const answer = (given: Answer): unknown => scope.attempt(scope.chat.answer(call.id, given));
  return (
    <ToolCard call={call} state="waiting">
      {call.kind === "approval" ? (
        <div class="answer">
          <span>{call.child ? "A sub-agent is waiting" : "Waiting"} for your approval</span>
          <button type="button" onClick={oncePerClick(() => answer({ approved: false }))}>
            Deny
          </button>
          <button type="button" class="primary" onClick={oncePerClick(() => answer({ approved: true }))}>
            Approve
          </button>
        </div>
      ) : (
        <form
          class="answer"
          onSubmit={(event) => {
            event.preventDefault();
            answer({ result: parseOrKeep(`${new FormData(event.currentTarget).get("result")}`) });
          }}
        >
          <input name="result" aria-label={`Result of ${call.name}`} placeholder="The result, as JSON or text" />
          <button type="submit" class="primary">
            Answer
          </button>
        </form>
      )}
    </ToolCard>
  );
}

function parseOrKeep(text: string): Json {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
