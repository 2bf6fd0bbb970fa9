// The turn loop. It keeps no place of its own: each line asks the folded log what is left to do, so a turn that a
// restart interrupted enters at the top like any other.
import { clone } from "../../common/json.ts";
import type { StepOptions } from "../../definition/hooks.ts";
import { NO_USAGE } from "../../events/values.ts";
import type { Queued } from "../../log/state.ts";
import type { Ending } from "./ending.ts";
import { callModel } from "./model-call.ts";
import { complete } from "./output.ts";
import { Phase } from "./phase.ts";
import type { Run } from "./run.ts";
import { runCalls } from "./tool-calls.ts";
import { unqueue } from "./unqueue.ts";

export async function runTurn(run: Run): Promise<void> {
  const { turn } = run;
  const { external } = run.runner.admissions;
  for (;;) {
    const pending = await runCalls(run);
    if (!turn.stop) await afterStep(run);
    if (turn.stop) return run.end(stopped(turn.stop));
    if (pending.length > 0) return run.end({ reason: "waiting", pending });

    // A reply with no calls ends the turn, unless it needs repair or a steering message waits.
    const ending = turn.reply?.final ? await complete(run) : undefined;
    while (external.size > 0) await Promise.all(external);
    if (turn.stop) continue;
    if (ending && !run.log.state.queue.some(isSteering)) return run.end(ending);

    const phase = new Phase(run);
    const options = await beforeStep(run, phase);
    if (phase.stop) return run.end(stopped(phase.stop));
    run.maxStep = options.maxStep;
    if (turn.steps >= options.maxStep) return run.end({ reason: "maxStep" });

    takeExternal(run);
    await callModel(run, phase, options.settings);
  }
}

function stopped({ detail }: { detail?: string }): Ending {
  return { reason: "stopped", detail };
}

function isSteering({ kind }: Queued): boolean {
  return kind === "steer";
}

async function beforeStep(run: Run, phase: Phase): Promise<StepOptions> {
  run.step = run.turn.steps + 1;
  const fields = { step: run.step, options: { maxStep: run.agent.maxStep, settings: {} } };
  const { options } = await run.agent.hooks.run("before:step", phase, fields, (returned, payload) => {
    payload.options = { ...payload.options, ...returned };
  });
  return options;
}

/** Takes in the steering messages and notices that wait, in order of arrival. */
function takeExternal(run: Run): void {
  run.check();
  for (const queued of run.log.state.queue.filter(({ kind }) => kind !== "turn")) unqueue(run.log, queued, run.turnId);
}

async function afterStep(run: Run): Promise<void> {
  const { reply } = run.turn;
  if (!reply || reply.afterStepRan || !run.agent.hooks.has("after:step")) return;
  const phase = new Phase(run);
  const { window, lastReplyStep } = run.log.state;
  const newMessages = window.entries.filter(({ seq }) => seq >= reply.seq).map(({ message }) => message);
  const fields = { step: lastReplyStep, newMessages, usage: reply.usage ?? NO_USAGE };
  await run.agent.hooks.run("after:step", phase, clone(fields));
  run.stage({ type: "HookRan", hook: "after:step" });
  phase.end();
}
