import { isStopping } from "../events/event.ts";
import { AgentEvent, type StoredEvent } from "../events/schema.ts";

/**
 * Throws if a whole log, private events included, breaks a rule that every log keeps: events fit the schema and count
 * from 1; one turn runs at a time; a turn has at most one stopping event, and nothing after it; a call has at most one
 * result, and has it before the model or a user speaks again.
 */
export function checkLog(events: readonly StoredEvent[]): void {
  const stopped = new Set<string | undefined>();
  const openCalls = new Set<string>();
  const queued = new Set<string>();
  let running: string | undefined;

  for (const [index, event] of events.entries()) {
    const { seq, turn, desc } = event;
    const must = (holds: boolean, rule: string): void => {
      if (!holds) throw new Error(`Event ${seq} (${desc.type}) breaks a rule of the log: ${rule}.`);
    };
    const { error } = AgentEvent.safeParse(event);
    must(!error, `it fits the schema (${error?.message})`);
    must(seq === index + 1, "events count from 1");
    must(!stopped.has(turn), "nothing of a turn follows its stopping event");

    if (desc.type === "MessageQueued") queued.add(desc.messageId);
    if (desc.type === "MessageUnqueued") must(queued.delete(desc.messageId), "only a queued message is unqueued");
    if (desc.type === "PreConversation") {
      must(running === undefined, "one turn runs at a time");
      running = turn;
    }
    if (["UserMessage", "Diagnostics", "AssistantMessage", "TokenCounted", "Rewound"].includes(desc.type)) {
      must(openCalls.size === 0, "every call has its result first");
    }
    if (desc.type === "AssistantMessage") {
      must(turn !== undefined && turn === running, "a reply belongs to the running turn");
      for (const { id } of desc.toolCalls) openCalls.add(id);
    }
    if (desc.type === "PreToolCall") must(openCalls.has(desc.toolCall.id), "only an open call starts");
    if (desc.type === "PostToolCall") must(openCalls.delete(desc.toolCall.id), "a call has one result");
    if (isStopping(event)) {
      must(turn !== undefined, "a stopping event names its turn");
      stopped.add(turn);
      if (turn !== running) continue;
      const waits = desc.type === "PostConversation" && desc.reason === "waiting";
      must(waits === openCalls.size > 0, "a turn leaves calls open exactly when it ends as waiting");
      running = undefined;
    }
  }
}
