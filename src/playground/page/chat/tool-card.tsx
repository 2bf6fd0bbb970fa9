// One tool call, drawn from the client's entry for it. The page works out no outcome itself.
import type { ComponentChildren, VNode } from "preact";
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import type { CallEntry, CallState, Json } from "turnlog/client";
import { Icon, type IconName, Problem } from "../controls.tsx";
import { formatBrief, formatValue, parseOrKeep } from "../format.ts";
import { useLoaded } from "../hooks.ts";
import { CallActions } from "./call-actions.tsx";
import type { Scope } from "./scope.tsx";

/** `tone` is a class for the colour. `label` is shown where the icon alone would not tell the states apart. */
const LOOKS: Record<CallState, { icon: IconName; tone: string; label?: string; isOpen?: true }> = {
  writing: { icon: "spinner", tone: "running", isOpen: true },
  notStarted: { icon: "pause", tone: "cancelled", label: "Not started", isOpen: true },
  running: { icon: "spinner", tone: "running", isOpen: true },
  suspended: { icon: "spinner", tone: "running", isOpen: true },
  waiting: { icon: "pause", tone: "waiting", isOpen: true },
  done: { icon: "check", tone: "done" },
  failed: { icon: "cross", tone: "failed" },
  invalid: { icon: "cross", tone: "failed", label: "Invalid" },
  timedOut: { icon: "cross", tone: "failed", label: "Timed out" },
  unknown: { icon: "question", tone: "failed", label: "Outcome unknown" },
  denied: { icon: "cross", tone: "cancelled", label: "Denied" },
  cancelled: { icon: "cross", tone: "cancelled", label: "Cancelled" },
  notRun: { icon: "cross", tone: "cancelled", label: "Not run" },
};

export const isOpenCall = ({ state }: CallEntry): boolean => LOOKS[state].isOpen === true;

/** The cards that are expanded. A call's card is mounted again when the call ends, and should stay expanded. */
const expanded = new Set<string>();

type Props = { call: CallEntry; scope: Scope };

export const ToolCard = memo(({ call, scope, children }: Props & { children?: ComponentChildren }): VNode => {
  const { name, state, suspended } = call;
  const { icon, tone, label } = LOOKS[state];
  const key = `${scope.chat.id} ${call.id}`;
  const [chosen, choose] = useState<boolean | undefined>(expanded.has(key) || undefined);
  // A call that waits for an answer starts expanded, so that the user sees its arguments.
  const open = chosen ?? (state === "waiting" && call.arguments !== "{}");
  const input = parseOrKeep(call.arguments);
  const outcome = isOpenCall(call) ? call.progress : (call.error ?? call.result);
  const meter = isOpenCall(call) ? meterOf(outcome) : undefined;
  const mayHaveChild = isOpenCall(call) ? suspended?.child !== undefined : !call.byProvider;
  function onToggle({ currentTarget: details }: { currentTarget: HTMLDetailsElement }): void {
    if (details.open === open) return;
    expanded[details.open ? "add" : "delete"](key);
    choose(details.open);
  }
  return (
    <div class={`tool ${tone}`}>
      {/* Following a sub-agent takes one of the browser's few connections, so they open one at a time. */}
      <details open={open} name={suspended?.child && scope.chat.id} onToggle={onToggle}>
        <summary>
          <span class="mark" role="img" aria-label={state}>
            <Icon name={icon} />
          </span>
          <b>{name}</b>
          <span class="input">
            {formatBrief(input instanceof Object ? Object.values(input).map(formatBrief).join(", ") : input)}
          </span>
          {meter && <progress aria-label={`Progress of ${name}`} value={meter.value} max={meter.max} />}
          {(label ?? outcome) !== undefined && (
            <span class="outcome">{label ?? meter?.text ?? formatBrief(outcome)}</span>
          )}
        </summary>
        {open && input !== "" && <pre>{formatValue(input, state === "waiting" ? Infinity : undefined)}</pre>}
        {open && mayHaveChild && <Child call={call} scope={scope} />}
        {open && outcome !== undefined && <pre>{formatValue(outcome)}</pre>}
      </details>
      <CallActions call={call} scope={scope} />
      {call.withdrawn.map(({ content }, index) => (
        <p key={index} class="tag">
          Withdrawn since: {content}
        </p>
      ))}
      {call.calls.map((inner) => (
        <ToolCard key={inner.id} call={inner} scope={scope} />
      ))}
      {children}
    </div>
  );
});

/** Reads MCP-style progress (`{ progress, total, message }`), which is shown as a progress bar. */
function meterOf(data: Json | undefined): { value: number; max: number; text: string } | undefined {
  if (!(data instanceof Object) || Array.isArray(data)) return undefined;
  const { progress: value, total: max, message } = data;
  if (typeof value !== "number" || typeof max !== "number" || max <= 0) return undefined;
  return { value, max, text: formatBrief(message ?? `${value} / ${max}`) };
}

function Child({ call, scope }: Props): VNode {
  const { value: id, problem, reload } = useLoaded(() => scope.chat.childOf(call.id), []);
  return id ? scope.renderChild(id) : <Problem text={problem} onRetry={reload} />;
}
