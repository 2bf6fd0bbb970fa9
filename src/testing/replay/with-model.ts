// Reruns a recorded turn with a real model. A call that matches a recorded call gets the recorded result.

import { ToolError } from "../../kernel/definition/tool.ts";
import type { StoredEvent } from "../../kernel/events/schema.ts";
import { payloadOf, signatureOf } from "../../kernel/events/values.ts";
import { recordedOutcome, type Sandbox, type Trial } from "./sandbox.ts";
import { descsOf } from "./segments.ts";

/** For each call id: the call's result, and the store writes that were committed with it. */
export function outcomesOf(events: StoredEvent[]): Map<string, StoredEvent[]> {
  const outcomes = new Map<string, StoredEvent[]>();
  let latest: StoredEvent[] | undefined;
  for (const event of events) {
    const { desc } = event;
    if (desc.type === "PostToolCall") {
      latest = [event];
      outcomes.set(desc.toolCall.id, latest);
    } else if (desc.type === "StoreChanged" && desc.by === undefined && !desc.alone) latest?.push(event);
    else latest = undefined;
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
  const trial = sandbox.startTrial(
    startSeq + 1,
    {
      call(toolCall, context) {
        const at = unused.findIndex((call) => signatureOf(call) === signatureOf(toolCall));
        const recorded = outcomes.get(at < 0 ? toolCall.id : (unused.splice(at, 1)[0]?.id ?? "")) ?? [];
        const [result] = descsOf(recorded, "PostToolCall");
        if (!result) throw new ToolError("This call was not run: the recorded conversation has no such call.");
        for (const { name, value } of descsOf(recorded, "StoreChanged"))
          if (sandbox.agent.stores.has(name)) context.getStore(name).set(value);
        const isBackgroundResult = descsOf(own, "ToolCallSuspended").some(
          ({ toolCallId, background }) => background && toolCallId === result.toolCall.id,
        );
        return isBackgroundResult ? context.suspend() : recordedOutcome(result);
      },
      appended({ desc }) {
        if (desc.type === "AssistantMessage") steer(trial);
      },
    },
    (state) => (state.queue = state.queue.filter(({ kind }) => kind !== "steer")),
  );
  steer(trial);
  await trial.runTurn();
  trial.end();
  return trial.events;
}
