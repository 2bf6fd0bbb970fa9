import { isStopping } from "../events/event.ts";
import { AgentEvent, type StoredEvent } from "../events/schema.ts";
import { applyToTurns } from "../log/fold.ts";
import { assertRule, assertRules } from "../log/rules.ts";
import { emptyState } from "../log/state.ts";

/**
 * Throws if a whole log, private events included, breaks a rule that every log keeps: events fit the schema and count
 * from 1; one turn runs at a time; a turn has at most one stopping event, and nothing after it; a call has at most one
 * result, and has it before the model or a user speaks again.
 */
export function checkLog(events: readonly StoredEvent[]): void {
  const state = emptyState();
  const stopped = new Set<string | undefined>();
  for (const [index, event] of events.entries()) {
    const { error } = AgentEvent.safeParse(event);
    assertRule(event, !error, `it fits the schema (${error?.message})`);
    assertRule(event, event.seq === index + 1, "events count from 1");
    assertRule(event, !stopped.has(event.turn), "nothing of a turn follows its stopping event");
    assertRules(state, event, events[index - 1]);
    applyToTurns(state, event);
    if (isStopping(event)) stopped.add(event.turn);
  }
}
