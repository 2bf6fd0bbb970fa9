import type { VNode } from "preact";
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import type { AgentEvent, Usage } from "turnlog/client";
import { isNested } from "../../../kernel/log/calls.ts";
import { useNow } from "../clock.ts";
import { Icon, Paged } from "../controls.tsx";
import { formatCost, formatCount, formatDuration, formatValue } from "../format.ts";
import { describe } from "./describe.ts";
import type { Span, Turn } from "./timeline.ts";

/** A longer run of events of nested calls is folded into one line. */
const FEW_EVENTS = 8;

/** Opens the request that the model was sent. Only admins get this callback. */
type OnRequest = { onRequest?(span: Span & { seq: number }): void };

/**
 * Shows a turn's calls on one time axis. The latest turn also lists its events, and other turns do so when expanded.
 */
export const TurnCard = memo(({ turn, isLatest, onRequest }: { turn: Turn; isLatest: boolean } & OnRequest) => {
  const [chosen, choose] = useState<boolean>();
  const open = chosen ?? isLatest;
  const { title, state, usage, live, startedAt, events } = turn;
  const time = useNow(state === "running");
  const endedAt = turn.endedAt ?? Math.max(time, events.at(-1)?.created ?? 0);
  return (
    <li class={isLatest ? "turn latest" : "turn"}>
      <header>
        <h3>{title || (state === "withdrawn" ? "An earlier message" : "Turn")}</h3>
        {state && <span class={`status ${state}`}>{state === "maxStep" ? "out of steps" : state}</span>}
      </header>
      <ul class="spans">
        {turn.spans.map((span, index) => (
          <SpanRow key={index} span={span} from={startedAt ?? span.startedAt} to={endedAt} onRequest={onRequest} />
        ))}
      </ul>
      <button type="button" class="totals" aria-expanded={open} onClick={() => choose(!open)}>
        <Icon name="chevron" />
        <span>{events.length === 1 ? "1 event" : `${formatCount(events.length)} events`}</span>
        {usage && <small>{usageOf(usage)}</small>}
        {startedAt !== undefined && <b>{formatDuration(endedAt - startedAt)}</b>}
      </button>
      {open && (
        <div class="events">
          {runsOf(events).map((run) =>
            run.length > FEW_EVENTS ? <NestedEvents key={run[0]?.seq} events={run} /> : run.map(rowOf),
          )}
          {live && (
            <div class="event model streaming">
              <i>live</i> <b>{live.type}</b> <span>× {live.count}</span>
            </div>
          )}
        </div>
      )}
    </li>
  );
});

function usageOf({ inputTokens, outputTokens, cachedInputTokens, cost, estimated }: Usage): string {
  if (inputTokens + outputTokens === 0) return "";
  const about = estimated ? "~" : "";
  return [
    `${about}${formatCount(inputTokens)} in`,
    cachedInputTokens !== undefined &&
      inputTokens > 0 &&
      `${Math.floor((100 * cachedInputTokens) / inputTokens)}% cached`,
    `${about}${formatCount(outputTokens)} out`,
    cost !== undefined && `${about}${formatCost(cost)}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function SpanRow({ span, from, to, onRequest }: { span: Span; from: number; to: number } & OnRequest): VNode {
  const { name, kind, startedAt, endedAt = to, firstDeltaAt, seq, nested } = span;
  const share = (ms: number): string => `${(100 * ms) / Math.max(to - from, 1)}%`;
  const notes = [
    nested && `Nested calls of ${name}: ${formatCount(nested.count)}`,
    kind === "failed" && (nested ? `${formatCount(nested.failures)} did not succeed` : "Failed"),
    kind === "cancelled" && "Cancelled",
    firstDeltaAt && `First delta after ${formatDuration(firstDeltaAt - startedAt)}`,
    seq && onRequest && "Open what the model was sent",
  ];
  const title = notes.filter(Boolean).join(". ") || undefined;
  const bar = (
    <>
      <span>{nested ? `↳ ${nested.count > 1 ? `${formatCount(nested.count)}× ` : ""}${name}` : name}</span>
      <div>
        <i style={{ marginLeft: share(startedAt - from), width: share(endedAt - startedAt) }} />
      </div>
      <time>{formatDuration(endedAt - startedAt)}</time>
    </>
  );
  return (
    <li class={`${kind} ${span.endedAt === undefined ? "streaming" : ""}`}>
      {seq && onRequest ? (
        <button
          type="button"
          class="span"
          title={title}
          aria-haspopup="dialog"
          onClick={() => onRequest({ ...span, seq })}
        >
          {bar}
        </button>
      ) : (
        <div class="span" title={title}>
          {bar}
        </div>
      )}
    </li>
  );
}

/** Each run has the consecutive events of nested calls, or one other event. */
function runsOf(events: AgentEvent[]): AgentEvent[][] {
  const runs: AgentEvent[][] = [];
  let nestedRun: AgentEvent[] | undefined;
  for (const event of events) {
    if (nestedRun && isNested(event.desc)) {
      nestedRun.push(event);
      continue;
    }
    const run = [event];
    runs.push(run);
    nestedRun = isNested(event.desc) ? run : undefined;
  }
  return runs;
}

function NestedEvents({ events }: { events: AgentEvent[] }): VNode {
  const [open, setOpen] = useState(false);
  return (
    <div>
      <button type="button" class="event tool" aria-expanded={open} onClick={() => setOpen(!open)}>
        <i>{events[0]?.seq}</i> <b>Nested calls</b> <span>{formatCount(events.length)} events</span>
        <Icon name="chevron" />
      </button>
      {open && <Paged items={events} render={rowOf} />}
    </div>
  );
}

const rowOf = (event: AgentEvent): VNode => <EventRow key={event.seq} event={event} />;

const EventRow = memo(({ event }: { event: AgentEvent }) => {
  const [open, setOpen] = useState(false);
  const [tone, text] = describe(event.desc);
  return (
    <div>
      <button type="button" class={`event ${tone}`} aria-expanded={open} onClick={() => setOpen(!open)}>
        <i>{event.seq}</i> <b>{event.desc.type}</b> <span>{text}</span>
      </button>
      {open && <pre>{formatValue(event)}</pre>}
    </div>
  );
});
