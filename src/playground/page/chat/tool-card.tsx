import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Answer, Json, PendingCall, ToolCall } from "turnlog/client";
import { formatBrief, formatValue } from "../format.ts";
import { Icon } from "../icons.tsx";

const ICONS = { running: "spinner", waiting: "pause", done: "check", failed: "cross" } as const;

interface Props {
  call: ToolCall;
  state: keyof typeof ICONS;
  /** The result, the error or the latest progress. */
  outcome?: Json;
  children?: VNode;
}

export function ToolCard({ call, state, outcome, children }: Props): VNode {
  // Nobody should approve what they have not seen.
  const [open, setOpen] = useState(state === "waiting" && call.arguments !== "{}");
  const input = parseOrKeep(call.arguments);
  return (
    <div class={`tool ${state}`}>
      <details open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>
          <span class="mark" role="img" aria-label={state}>
            <Icon name={ICONS[state]} />
          </span>
          <b>{call.name}</b>
          <span class="input">
            {formatBrief(input instanceof Object ? Object.values(input).map(formatBrief).join(", ") : input)}
          </span>
          {outcome !== undefined && <span class="outcome">{formatBrief(outcome)}</span>}
        </summary>
        {open && <pre>{formatValue(input, state === "waiting" ? Number.POSITIVE_INFINITY : undefined)}</pre>}
        {open && outcome !== undefined && <pre>{formatValue(outcome)}</pre>}
      </details>
      {children}
    </div>
  );
}

export function PendingCard({ call, onAnswer }: { call: PendingCall; onAnswer(answer: Answer): unknown }): VNode {
  return (
    <ToolCard call={call} state="waiting">
      {call.kind === "approval" ? (
        <div class="answer">
          <span>Waiting for your approval</span>
          <button type="button" onClick={() => onAnswer({ approved: false })}>
            Deny
          </button>
          <button type="button" class="primary" onClick={() => onAnswer({ approved: true })}>
            Approve
          </button>
        </div>
      ) : (
        <form
          class="answer"
          onSubmit={(event) => {
            event.preventDefault();
            onAnswer({ result: parseOrKeep(`${new FormData(event.currentTarget).get("result")}`) });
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
