// Reruns a recorded turn with a real model. A call that matches a recorded call gets the recorded result.

import { ToolError } from "../../kernel/definition/tool.ts";
import { isStopping } from "../../kernel/events/event.ts";
import type { StoredEvent } from "../../kernel/events/schema.ts";
import { payloadOf, signatureOf } from "../../kernel/events/values.ts";
import { descAt } from "../../kernel/log/read.ts";
import { forgetNestedCalls } from "./nested.ts";
import { recordedOutcome, type Sandbox, type Trial } from "./sandbox.ts";
import { descsOf } from "./segments.ts";

/** For each of the model's calls: its result, and the store writes of the call and of the calls inside it. */
export function outcomesOf(events: StoredEvent[]): Map<string, StoredEvent[]> {
  const outcomes = new Map<string, StoredEvent[]>();
  let latest: StoredEvent[] | undefined;
  for (const event of events) {
    const { desc } = event;
    if (desc.type === "StoreChanged" && desc.by === undefined && !desc.alone) latest?.push(event);
    else if (desc.type === "PostToolCall" || desc.type === "ToolCallRequested") {
      // A nested call shares the list of the call that made it.
      const outerId = desc.parent ?? desc.toolCall.id;
      latest = outcomes.get(outerId) ?? [];
      outcomes.set(outerId, latest).set(desc.toolCall.id, latest);
      if (desc.type === "PostToolCall" && desc.parent === undefined) latest.push(event);
    } else if (desc.type !== "StepRecorded") latest = undefined;
  }
  return outcomes;
}

/** Reruns a whole turn. Each steering message joins before the same step as in the recording. */
export async function rerunWithModel(
  sandbox: Sandbox,
  startSeq: number,
  own: StoredEvent[],
  outcomes: Map<string, StoredEvent[]>,
): Promise<StoredEvent[]> {
  let step = 0;
  const steering = own.flatMap(({ desc, seq }) => {
    if (desc.type === "AssistantMessage") step++;
    return seq > startSeq && desc.type === "UserMessage" ? { step, desc } : [];
  });
  const steer = (trial: Trial): void => {
    const { turn } = trial.conversation.log.state;
    for (const { step: at, desc } of steering)
      if (at === turn?.steps)
        trial.conversation.log.append([
          {
            type: "MessageQueued",
            ...payloadOf(desc),
            messageId: crypto.randomUUID(),
            kind: "steer",
            user: turn.user,
            job: desc.job,
          },
        ]);
  };
  const unused = descsOf(own, "AssistantMessage").flatMap(({ toolCalls }) => toolCalls);
  const resumedIds = new Set<string>();
  let ending: StoredEvent[] = [];
  const trial: Trial = sandbox.startTrial(
    startSeq + 1,
    {
      call(toolCall, context) {
        const at = unused.findIndex((call) => signatureOf(call) === signatureOf(toolCall));
        const id = at < 0 ? toolCall.id : (unused.splice(at, 1)[0]?.id ?? "");
        // The recorded handler was still waiting for its nested calls when the turn ended, so this turn ends here too.
        if (isLeftWaiting(own, id)) {
          ending = own.filter(isStopping);
          return trial.end();
        }
        const recorded = outcomes.get(id) ?? [];
        const [result] = descsOf(recorded, "PostToolCall");
        if (!result) throw new ToolError("This call was not run: the recorded conversation has no such call.");
        // `forgetNestedCalls` has put back the stores for the call's hook, so their later values are written again.
        const later = resumedIds.has(id) ? Object.values(sandbox.state.stores) : [];
        const restored = later.flatMap((seq) => descAt(trial.conversation.log, seq, "StoreChanged") ?? []);
        const writes = [...restored, ...descsOf(recorded, "StoreChanged")];
        for (const { name, value } of writes) if (sandbox.agent.stores.has(name)) context.getStore(name).set(value);
        const isBackgroundResult = descsOf(own, "ToolCallSuspended").some(
          ({ toolCallId, background }) => background && toolCallId === result.toolCall.id,
        );
        return isBackgroundResult ? context.suspend() : recordedOutcome(result);
      },
      appended({ desc }) {
        if (desc.type === "AssistantMessage") steer(trial);
      },
    },
    (state) => {
      state.queue = state.queue.filter(({ kind }) => kind !== "steer");
      for (const { toolCall, nesting } of state.calls) if (nesting) resumedIds.add(toolCall.id);
      forgetNestedCalls(state);
    },
  );
  steer(trial);
  await trial.runTurn();
  trial.end();
  return [...trial.events, ...ending];
}

function isLeftWaiting(own: StoredEvent[], id: string): boolean {
  return (
    descsOf(own, "HandlerReleased").some(({ toolCallId }) => toolCallId === id) &&
    !descsOf(own, "PostToolCall").some(({ toolCall }) => toolCall.id === id)
  );
}
