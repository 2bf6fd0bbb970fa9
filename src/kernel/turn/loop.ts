// A turn from its start to its end. The loop keeps no place of its own: each line asks the folded log what is left
// to do, so a turn that a restart interrupted enters at the top like any other.

import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { MAX_RESTARTS } from "../../common/limits.ts";
import { syncAgentConfig } from "../agent-config.ts";
import { runCalls } from "../calls/run-calls.ts";
import type { StepOptions } from "../definition/hooks.ts";
import { failure, PAUSED, type TurnEnd } from "../ending.ts";
import { NO_USAGE } from "../events/values.ts";
import { type SpanAttributes, traced } from "../host.ts";
import { dequeueEvents, joins } from "../inbox/queue.ts";
import { isWoken } from "../log/nested.ts";
import { hasReports, mustSleep, openCalls, type Queued } from "../log/state.ts";
import type { Phase } from "../phase/phase.ts";
import { checkFinalReply } from "./final-reply.ts";
import { loopNotice } from "./loop-notice.ts";
import { callModel } from "./model-call.ts";
import type { Turn } from "./turn.ts";

/** When this resolves, the turn has ended or is asleep, whatever happened in it. */
export async function runTurn(turn: Turn): Promise<void> {
  const { runtime, state } = turn;
  try {
    // A restart is counted durably before any user code runs, in case that code is what crashes.
    if (state.restarts > 0) await turn.commit();
    if (state.restarts >= MAX_RESTARTS)
      throw new TurnlogError(
        "restart_limit",
        `The turn was interrupted ${state.restarts} times in a row without finishing a step or a call.`,
      );
    const agent = await runtime.loadAgent();
    // This turn has to see the writes of the hooks that are still running for a cancelled request.
    if (runtime.lateHooks) await runtime.lateHooks;
    turn.life.check();
    syncAgentConfig(runtime);
    const { name } = agent.options;
    const attributes = { "gen_ai.agent.name": name, "turnlog.turn.id": turn.id };
    await traced(runtime.host, "invoke_agent", name, attributes, async (span) => {
      const ending = await runSteps(turn).catch(failure);
      if (ending) turn.end(ending);
      span?.setAttributes(spanEnding(turn));
    });
  } catch (error) {
    turn.end(failure(error));
  }
}

/** Returns how the turn ends, or undefined if the turn has gone to sleep. */
async function runSteps(turn: Turn): Promise<TurnEnd | undefined> {
  const { state, log, runtime } = turn;
  const joining = (): Queued[] => log.state.queue.filter((queued) => joins(queued, turn.user));
  for (;;) {
    const pending = await runCalls(turn);
    const hasSuspendedCalls = !turn.stop && pending.length === 0 && openCalls(log.state).length > 0;
    if (hasSuspendedCalls && (hasReports(log.state) || log.state.calls.some(isWoken))) continue;
    if (hasSuspendedCalls && mustSleep(log.state)) return void turn.sleep();
    if (!turn.stop) await afterStep(turn);
    if (turn.stop) return { reason: "stopped", ...turn.stop };
    // An answer to a nested call may have come while the hook ran.
    if (hasSuspendedCalls && log.state.calls.some(isWoken)) continue;
    if (pending.length > 0 || hasSuspendedCalls) return { reason: "waiting", pending };

    // A reply with no calls ends the turn, unless it needs repair or a steering message waits.
    const ending = state.reply?.final ? await checkFinalReply(turn) : undefined;
    for (let arriving = runtime.inbox.joining(turn.user); arriving; arriving = runtime.inbox.joining(turn.user))
      await arriving;
    if (turn.stop) continue;
    if (ending && !joining().some(({ kind }) => kind === "steer")) return ending;

    if (log.state.paused) return { reason: "stopped", detail: PAUSED };
    const phase = turn.phase();
    const { maxStep, settings } = await beforeStep(turn, phase);
    if (phase.stop) return { reason: "stopped", ...phase.stop };
    if (state.steps >= maxStep)
      return {
        reason: "maxStep",
        detail: `The turn has reached maxStep (${maxStep}). Go on with a new step or message.`,
      };

    turn.append(...loopNotice(turn), ...joining().flatMap((queued) => dequeueEvents(queued, turn.id)));
    await callModel(turn, phase, settings, runtime.features.aroundReply);
  }
}

async function beforeStep(turn: Turn, phase: Phase): Promise<StepOptions> {
  turn.step = turn.state.steps + 1;
  const fields = { step: turn.step, options: { maxStep: turn.agent.maxStep, settings: {} } };
  const { options } = await phase.hook("before:step", fields, (returned, payload) => {
    payload.options = { ...payload.options, ...returned };
  });
  turn.maxStep = options.maxStep;
  return options;
}

async function afterStep(turn: Turn): Promise<void> {
  const { reply } = turn.state;
  if (!reply || reply.afterStepRan || !turn.agent.hooks.has("after:step")) return;
  const phase = turn.phase();
  const { window, lastReplyStep } = turn.log.state;
  const newMessages = window.entries.filter(({ seq }) => seq >= reply.seq).map(({ message }) => message);
  await phase.hook("after:step", clone({ step: lastReplyStep, newMessages, usage: reply.usage ?? NO_USAGE }));
  turn.finish(phase, [{ type: "HookRan", hook: "after:step" }]);
}

function spanEnding({ ending, state }: Turn): SpanAttributes {
  return {
    "turnlog.turn.reason": ending?.reason,
    "error.type": ending?.reason === "failed" ? ending.error.code : undefined,
    "gen_ai.usage.input_tokens": state.usage.inputTokens,
    "gen_ai.usage.output_tokens": state.usage.outputTokens,
  };
}
