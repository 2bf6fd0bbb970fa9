// Matching a handler that runs again against the log: it has to make the recorded requests, and gets the recorded results.

import { sleep } from "../../common/async.ts";
import { ToolError } from "../definition/tool.ts";
import { descAt } from "../log/read.ts";
import { type CallState, findCall } from "../log/state.ts";
import { StoreConflict } from "../phase/stores.ts";
import type { Turn } from "../turn/turn.ts";
import { type Entry, type HandlerRun, ROUNDS_BETWEEN_YIELDS } from "./handler-run.ts";
import type { NestedRequest } from "./nested-plan.ts";
import type { Plan } from "./plan.ts";
import { Recording } from "./recording.ts";
import { RerunStores } from "./rerun-stores.ts";

/** A handler that is this much slower than before to repeat a call is checked for calls that it did not make before. */
const REPLAY_GRACE_MS = 1_000;
/** The further time that a handler gets if its new calls all came after I/O of its own. */
const IO_GRACE_MS = 15_000;

/**
 * Gives the handler the recorded results in their order, until it has made every recorded request. Afterwards
 * `run.logged` holds the calls that are still open.
 */
export async function replay(turn: Turn, { call, phase: { writes } }: Plan, run: HandlerRun): Promise<void> {
  const { recording, logged } = run;
  const stores = new RerunStores(turn.runtime.stores, writes.earlier);
  /** The replay has waited for the handler's own work, so results no longer come at the same time as in the earlier run. */
  let hasWaited = false;
  writes.beforeWrite = (name) => {
    if (!run.end && (run.isAfterOwnWork || (hasWaited && writes.earlier))) stores.addTimed(name);
  };
  let left = call.nesting?.count ?? 0;
  let round = 0;
  /** The requests whose results follow the last recorded request. `onAfterToolCall` may not have seen those results. */
  const requests = new Map<string, NestedRequest | undefined>();
  for (const recorded of recording.entries()) {
    if (++round % ROUNDS_BETWEEN_YIELDS === 0) await sleep(0);
    if ("write" in recorded) {
      if (writes.earlier) stores.follow(recorded.write, recorded.isOwn);
      continue;
    }
    if ("result" in recorded) {
      const { id } = recorded.result.toolCall;
      requests.set(id, logged.get(id)?.request);
      await run.deliver(recorded.result);
      continue;
    }
    const { toolCall } = recorded.request;
    const entry = await waitForRequest(turn, run, toolCall, recorded.tookMs);
    if (!entry) {
      const message = `The tool ran again after a wait or a restart, and did not call "${toolCall.name}" as it had before. So it was stopped, and nothing new ran.`;
      // The handler's own error says more than this one.
      if (run.end === "threw") run.end = "stopped";
      return run.end === "stopped" ? undefined : run.fail(new ToolError(message));
    }
    requests.clear();
    logged.set(toolCall.id, entry);
    entry.call = findCall(turn.log.state, toolCall.id);
    hasWaited ||= entry.followsOwnWork;
    try {
      for (const write of writes.checkpoint()) stores.add(write);
      if (--left === 0) {
        correctStores(turn, call, stores, recorded.seq);
        writes.earlier = undefined;
      }
    } catch (error) {
      if (error instanceof ToolError || error instanceof StoreConflict) return run.fail(error);
      throw error;
    }
  }
  for (const [id, seq] of turn.agent.hooks.has("after:toolCall") ? recording.unseen : []) {
    const request = requests.get(id);
    const result = !request?.waitFor && descAt(turn.log, seq, "PostToolCall");
    if (result) await run.afterCall(result, request?.tool);
  }
}

/** Stores the writes in which this run differs from the earlier runs. `lastSeq` is that of the last recorded request. */
function correctStores(turn: Turn, call: CallState, stores: RerunStores, lastSeq: number): void {
  if (Object.values(turn.log.state.stores).some((seq) => seq > lastSeq))
    for (const later of new Recording(turn.log, call).entries(lastSeq))
      if ("write" in later) stores.follow(later.write, later.isOwn);
  const writes = stores.corrections();
  // A `StepRecorded` with an empty `stepId` is a marker, by which a later run can tell that the handler made these writes.
  if (writes.length > 0) turn.append({ type: "StepRecorded", parent: call.toolCall.id, stepId: "" }, ...writes);
}

/** Waits for the handler to make a recorded request again. Its own I/O may make requests come in another order. */
async function waitForRequest(
  turn: Turn,
  run: HandlerRun,
  { name, arguments: text }: NestedRequest,
  tookMs: number,
): Promise<Entry | undefined> {
  while (run.end !== "stopped") {
    turn.life.check();
    const index = run.asked.findIndex(({ request }) => request.name === name && request.arguments === text);
    if (index >= 0) return run.asked.splice(index, 1)[0];
    if (run.end) break;
    if (await run.waitForChange(run.seemsIdle ? REPLAY_GRACE_MS + 2 * tookMs : undefined)) continue;
    if (!(await run.waitForChange(furtherGraceMs(run))) && run.seemsIdle) break;
  }
  return undefined;
}

/**
 * A handler that is late with a recorded request may only have slow I/O, so it has until its timeout unless it has
 * made a new request. A new request that followed I/O may be one that the earlier run was released too soon to make.
 */
function furtherGraceMs(run: HandlerRun): number | undefined {
  if (run.reportsOwnWork) return 0;
  const added = run.recording.unrecorded(run.asked);
  if (added.length === 0) return undefined;
  return added.every(({ followsOwnWork }) => followsOwnWork) ? IO_GRACE_MS : 0;
}
