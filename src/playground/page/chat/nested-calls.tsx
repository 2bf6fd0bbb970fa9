// The calls inside a call. Those that need a person are always in view, and many others are counted by tool and outcome.
import type { VNode } from "preact";
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import type { CallEntry, CallState } from "turnlog/client";
import { Icon, Paged } from "../controls.tsx";
import { formatCount } from "../format.ts";
import { ApprovalButtons } from "./approvals.tsx";
import { LOOKS, needsPerson, StateMark } from "./call-looks.tsx";
import type { Scope } from "./scope.tsx";

/** Up to this many calls each get a card at once. */
const FEW_CALLS = 4;

type RenderCard = (call: CallEntry) => VNode;

/** A nested call's id ends with its number, so this sorts the calls as they were made. */
const numeric = new Intl.Collator("en", { numeric: true });
const inOrder = (calls: CallEntry[]): CallEntry[] => calls.toSorted((a, b) => numeric.compare(a.id, b.id));

function kindOf(call: CallEntry): "approvals" | "held" | "others" {
  // A sub-agent's approval keeps its card, which says who is asking.
  if (call.pending?.kind === "approval" && !call.pending.child) return "approvals";
  return needsPerson(call) ? "held" : "others";
}

export function NestedCalls(props: { calls: CallEntry[]; scope: Scope; renderCard: RenderCard }): VNode | null {
  const { calls, scope, renderCard } = props;
  if (calls.length === 0) return null;
  // A read of the events can be ahead of the view, which then still has a finished call as open.
  const unique = new Map(calls.map((call) => [call.id, call]));
  const { approvals, held = [], others = [] } = Object.groupBy(unique.values(), kindOf);
  return (
    <section class="nested" aria-label="Nested calls">
      {others.length <= FEW_CALLS
        ? inOrder(others).map(renderCard)
        : groupsOf(others).map((group) => (
            <Group key={`${group.state} ${group.name}`} {...group} {...{ renderCard }} />
          ))}
      {held.map(renderCard)}
      {approvals && (
        <ol class="approvals" aria-label="Calls that wait for approval">
          {approvals.map((call) => (
            <ApprovalRow key={call.id} call={call} scope={scope} />
          ))}
        </ol>
      )}
    </section>
  );
}

type CallGroup = { name: string; state: CallState; calls: CallEntry[] };

function groupsOf(all: CallEntry[]): CallGroup[] {
  return [...Map.groupBy(all, ({ name }) => name)].flatMap(([name, ofTool]) =>
    Array.from(
      Map.groupBy(ofTool, ({ state }) => state),
      ([state, calls]) => ({ name, state, calls }),
    ),
  );
}

function Group({ name, state, calls, renderCard }: CallGroup & { renderCard: RenderCard }): VNode {
  const [open, setOpen] = useState(false);
  const { tone, label } = LOOKS[state];
  return (
    <details class={`group ${tone}`} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <StateMark state={state} />
        <b>{name}</b>{" "}
        <span>
          {formatCount(calls.length)} {label.toLowerCase()}
        </span>
        <Icon name="chevron" />
      </summary>
      {open && (
        <div class="nested">
          <Paged items={inOrder(calls)} render={renderCard} />
        </div>
      )}
    </details>
  );
}

/** The arguments are never shortened, because they are what the user approves. */
const ApprovalRow = memo(({ call, scope }: { call: CallEntry; scope: Scope }) => (
  <li>
    <code>
      <b>{call.name}</b> {call.arguments}
    </code>
    {scope.commands && <ApprovalButtons callId={call.id} scope={scope} />}
  </li>
));
