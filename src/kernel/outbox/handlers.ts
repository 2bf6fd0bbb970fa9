// The handlers of the kernel's own effects: the hooks that run after their turn, and the outcomes of background calls.

import { TurnlogError } from "../../common/error.ts";
import { clone, toJsonText } from "../../common/json.ts";
import { fieldsOf } from "../../models/fields.ts";
import { type Call, outcomeOfJob, parseParams, resultOfCall, review } from "../calls/call.ts";
import { jobOutcomeEvents } from "../calls/jobs.ts";
import { currentText } from "../definition/store.ts";
import { errorResult, unlessStopped } from "../ending.ts";
import { parsedArguments, type ToolCall } from "../events/values.ts";
import { resultOf } from "../log/result.ts";
import { findJob } from "../log/state.ts";
import type { Phase } from "../phase/phase.ts";
import type { Runtime } from "../runtime.ts";
import { type EffectHandlers, erasuresBefore, phaseFor } from "./effect-handler.ts";

export const KERNEL_EFFECTS: Partial<EffectHandlers> = {
  turnEnd: {
    inOrder: true,
    followsTurn: true,
    retry: ({ loaded }) => loaded.turnEndRetry ?? { maxAttempts: 1 },
    logLine: ({ turn }) => ({ name: "turn_end", about: { turn } }),
    async attempt(runtime, delivery, life) {
      const phase = await phaseFor(runtime, delivery, life, ["turnEndTimeoutMs"]);
      const result = clone(await resultOf(runtime.log, delivery.turn));
      await phase.hook("turnEnd", { result }).catch(unlessStopped(life));
      return { phase };
    },
  },
  onErase: {
    survivesErasure: () => true,
    async attempt(runtime, delivery, life) {
      const phase = await phaseFor(runtime, delivery, life);
      await phase.hook("erase", clone({ reason: delivery.reason, stores: delivery.stores }));
      return { phase };
    },
  },
  onCancel: {
    survivesErasure: () => true,
    async attempt(runtime, delivery, life) {
      const { toolCall } = delivery;
      const phase = await phaseFor(runtime, delivery, life);
      if (delivery.outlives) restoreStores(runtime, phase, delivery.seq);
      const { tool, params } = await callFor(runtime, phase, toolCall);
      if (!tool) throw new TurnlogError("misconfigured", `The agent no longer has the tool "${toolCall.name}".`);
      await phase.run(`\`onCancel\` of "${tool.name}"`, (context) =>
        tool.onCancel?.(params, Object.assign(context, { toolCallId: toolCall.id })),
      );
      return { phase };
    },
  },
  outcome: {
    inOrder: true,
    leadsToTurn: true,
    retry: () => ({ maxAttempts: 12 }),
    abandoned({ log }, { toolCallId }) {
      const job = findJob(log.state, toolCallId);
      const error = "The call has ended, but the agent's code failed on its outcome.";
      return job ? jobOutcomeEvents(log, job, errorResult(job.toolCall, { code: "outcome_unknown", error })) : [];
    },
    async attempt(runtime, { toolCallId }, life) {
      const job = findJob(runtime.log.state, toolCallId);
      if (!job) return undefined;
      const call = { ...(await callFor(runtime, await phaseFor(runtime, job, life), job.toolCall)), extras: {} };
      const result = resultOfCall(
        call,
        await review(runtime, call, await outcomeOfJob(runtime, call, job)),
        runtime.agent,
      );
      // A rewind may have ended the job while the hooks ran.
      return {
        phase: call.phase,
        events: () => (findJob(runtime.log.state, toolCallId) ? jobOutcomeEvents(runtime.log, job, result) : []),
      };
    },
  },
};

/** Gives a phase the stores as they were at the last erasure before `seq`. */
function restoreStores({ log, agent }: Runtime, { writes }: Phase, seq: number): void {
  const [erasure] = erasuresBefore(log, seq);
  const held = new Map(Object.entries(erasure?.stores ?? {}));
  for (const store of agent.stores.values()) {
    const value = held.get(store.name);
    writes.replace(store, value === undefined ? toJsonText(store.initial) : currentText(store, value));
  }
}

/** The call with today's tool of its name, if there is one. */
async function callFor(runtime: Runtime, phase: Phase, toolCall: ToolCall): Promise<Omit<Call, "extras">> {
  const tool = (await runtime.agent.tools(phase)).get(toolCall.name);
  const parsed = tool && (await parseParams(phase, tool, toolCall.arguments));
  // If today's schema refuses the arguments, the work that they started still has to be stopped.
  return { phase, tool, toolCall, params: parsed?.params ?? fieldsOf(parsedArguments(toolCall)) };
}
