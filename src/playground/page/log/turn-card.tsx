import type { VNode } from "preact";
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import type { AgentEvent } from "turnlog/client";
import { formatCount, formatDuration, formatValue } from "../format.ts";
import { Icon } from "../icons.tsx";
import { describe } from "./describe.ts";
import type { Span, Turn } from "./timeline.ts";

/** A turn's calls on one time axis. The latest turn also lists its events, and any other does when asked. */
export const TurnCard = memo(({ turn, isLatest }: { turn: Turn; isLatest: boolean }) => {
  const [chosen, choose] = useState<boolean>();
  const open = chosen ?? isLatest;
  const { title, outcome = title ? "running" : "queued", usage, live } = turn;
  const about = usage?.estimated ? "~" : "";
  return (
    <li class="turn">
      <header>
        <h3>{title || "Turn"}</h3>
        <span class={`status ${outcome}`}>{outcome}</span>
      </header>
      <ul class="spans">
        {turn.spans.map((span, index) => (
          <SpanRow key={index} span={span} turn={turn} />
        ))}
      </ul>
      <button type="button" class="totals" aria-expanded={open} onClick={() => choose(!open)}>
        <Icon name="chevron" />
        <span>{turn.events.length} events</span>
        {usage && `${about}${formatCount(usage.inputTokens)} in · ${about}${formatCount(usage.outputTokens)} out`}
        <b>{formatDuration(turn.end - turn.start)}</b>
      </button>
      {open && (
        <ol class="events">
          {turn.events.map((event) => (
            <EventRow key={event.seq} event={event} />
          ))}
          {live && (
            <li class="event model streaming">
              <i>live</i> <b>{live.type}</b> <span>× {live.count}</span>
            </li>
          )}
        </ol>
      )}
    </li>
  );
});

function SpanRow({ span, turn }: { span: Span; turn: Turn }): VNode {
  const { start, end = turn.end, firstDelta = start } = span;
  const share = (ms: number): string => `${(100 * ms) / Math.max(turn.end - turn.start, 1)}%`;
  const waited = span.firstDelta && `First delta after ${formatDuration(firstDelta - start)}`;
  return (
    <li class={`${span.kind} ${span.end === undefined ? "streaming" : ""}`} title={waited || undefined}>
      <span>{span.name}</span>
      <div>
        <i style={{ marginLeft: share(start - turn.start), width: share(end - start) }} />
      </div>
      <time>{span.end === undefined && end === start ? "…" : formatDuration(end - start)}</time>
    </li>
  );
}

const EventRow = memo(({ event }: { event: AgentEvent }) => {
  const [open, setOpen] = useState(false);
  const [tone, text] = describe(event.desc);
  return (
    <li>
      <button type="button" class={`event ${tone}`} aria-expanded={open} onClick={() => setOpen(!open)}>
        <i>{event.seq}</i> <b>{event.desc.type}</b> <span>{text}</span>
      </button>
      {open && <pre>{formatValue(event)}</pre>}
    </li>
  );
});
