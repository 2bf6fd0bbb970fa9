// The panel beside the chat: context use, the timeline and the stores.
import type { VNode } from "preact";
import { memo } from "preact/compat";
import { useMemo } from "preact/hooks";
import type { Chat, View } from "turnlog/client";
import { formatCount, formatValue } from "../format.ts";
import { useSnapshot, useStickToEnd } from "../hooks.ts";
import { timelineOf } from "./source.ts";
import type { Timeline } from "./timeline.ts";
import { TurnCard } from "./turn-card.tsx";

export function Inspector({ chat }: { chat: Chat }): VNode {
  const { turns, context } = useSnapshot(useMemo(() => timelineOf(chat), [chat]));
  const { stores, seq } = useSnapshot(chat);
  const scroller = useStickToEnd();
  return (
    <aside class="inspector" aria-label="Event log">
      <header>
        <h2>Event log</h2>
        <code>seq {seq}</code>
      </header>
      <ContextUse context={context} />
      <div class="scroller" ref={scroller}>
        <ol class="turns">
          {turns.length === 0 && <li class="empty">Each turn's model calls, tools and events appear here, live.</li>}
          {turns.map((turn, index) => (
            <TurnCard key={turn.key} turn={turn} isLatest={index === turns.length - 1} />
          ))}
        </ol>
      </div>
      <Stores stores={stores} />
    </aside>
  );
}

const ContextUse = memo(({ context }: Pick<Timeline, "context">) => {
  const { tokens = 0, budget } = context ?? {};
  return (
    <section class="context">
      <h3>Context</h3>
      <span>
        <b>{formatCount(tokens)}</b> {budget && `/ ${formatCount(budget)}`} tokens
      </span>
      <progress aria-label="Context use" value={budget ? tokens : 0} max={budget ?? 1} />
    </section>
  );
});

const Stores = memo(({ stores }: Pick<View, "stores">) => (
  <section class="stores">
    <h3>Stores</h3>
    {Object.keys(stores).length === 0 && <p>No public store has been written.</p>}
    <dl>
      {Object.entries(stores).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{formatValue(value)}</dd>
        </div>
      ))}
    </dl>
  </section>
));
