// The panel beside the chat: context use, the timeline and the stores.
import type { ComponentChildren, VNode } from "preact";
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import type { Chat, View } from "turnlog/client";
import { Icon, Problem } from "../controls.tsx";
import { download } from "../document.ts";
import { SkipLink } from "../focus.tsx";
import { formatCount, formatValue } from "../format.ts";
import { useAttempt, useSnapshot } from "../hooks.ts";
import { useScroller } from "../scroll.ts";
import type { LogReader } from "./reader.ts";
import { RequestDialog } from "./request.tsx";
import type { Span, Timeline } from "./timeline.ts";
import { TurnCard } from "./turn-card.tsx";

type Props = { chat: Chat; reader: LogReader; isAdmin: boolean; children: ComponentChildren };

export function Inspector({ chat, reader, isAdmin, children }: Props): VNode {
  const { turns, context, loaded, hasOlder, problem } = useSnapshot(reader);
  const { stores, seq } = useSnapshot(chat);
  const [saveFailure, attempt] = useAttempt();
  const [request, setRequest] = useState<Span & { seq: number }>();
  const scroller = useScroller(".turn", turns[0]?.key);
  const latest = turns.findLast(({ startedAt }) => startedAt !== undefined);

  function loadOlder(): void {
    scroller.keepPlace();
    void reader.loadOlder();
  }

  /** Only an admin's requests are buttons. Anyone else gets the turn's own button. */
  function focusNewest(): void {
    const find = (selector: string): HTMLElement | undefined =>
      [...(scroller.ref.current?.querySelectorAll<HTMLElement>(selector) ?? [])].at(-1);
    (find("button.span") ?? find(".latest .totals"))?.focus();
  }

  const save = (): unknown =>
    attempt(() => chat.export({ private: true }).then((lines) => download(lines, `${chat.id}.jsonl`)));
  const replyBefore = (reply: number): number | undefined =>
    turns.flatMap(({ spans }) => spans).findLast((span) => span.hasReply && (span.seq ?? reply) < reply)?.seq;
  return (
    <aside class="inspector" aria-label="Event log" data-panel="Log">
      {children}
      <header>
        <h2 tabIndex={-1} data-home>
          Event log
        </h2>
        {latest && (
          <div class="skips">
            <SkipLink to={isAdmin ? "the newest request" : "the newest turn"} onSkip={focusNewest} />
          </div>
        )}
        {isAdmin && seq > 0 && (
          <button type="button" class="quiet" title="Every event, the private ones too, for replay()" onClick={save}>
            <Icon name="save" /> Save for a test
          </button>
        )}
        <code>seq {seq}</code>
      </header>
      <ContextUse context={context} />
      <Problem text={problem} onRetry={loadOlder} />
      <Problem {...saveFailure} />
      <div class="scroller" ref={scroller.ref}>
        <div>
          {hasOlder && (
            <button type="button" class="older" onClick={loadOlder}>
              Load older turns
            </button>
          )}
          <ol class="turns">
            {turns.length === 0 && !problem && (
              <li class="empty">
                {loaded ? "Each turn's model calls, tools and events appear here, live." : "Reading the log…"}
              </li>
            )}
            {turns.map((turn) => (
              <TurnCard
                key={turn.id ?? turn.key}
                turn={turn}
                isLatest={turn === latest}
                onRequest={isAdmin ? setRequest : undefined}
              />
            ))}
          </ol>
        </div>
      </div>
      <Stores stores={stores} />
      {request && (
        <RequestDialog
          chat={chat}
          span={request}
          beforeSeq={replyBefore(request.seq)}
          onClose={() => setRequest(undefined)}
        />
      )}
    </aside>
  );
}

const ContextUse = memo(({ context }: Pick<Timeline, "context">) => {
  const { tokens, budget } = context ?? {};
  return (
    <section class="context">
      <h3>Context</h3>
      {tokens === undefined ? (
        <span>–</span>
      ) : (
        <span>
          <b>{formatCount(tokens)}</b> {budget && `/ ${formatCount(budget)}`} tokens
        </span>
      )}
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
