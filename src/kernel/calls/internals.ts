// The parts of a handler's context that only scripts and MCP use. The kernel does not import this file, so a worker
// without those bundles does not carry it.

import type { MaybePromise } from "../../common/async.ts";
import { clone, type Json, toJson } from "../../common/json.ts";
import { memoize } from "../../models/memoize.ts";
import type { ToolContext } from "../definition/context.ts";
import type { Tool } from "../definition/tool.ts";
import type { Runtime } from "../runtime.ts";
import { outcomeOfAnswer } from "./call.ts";
import type { HandlerRun } from "./handler-run.ts";
import { handled, NESTING, type NestingParts } from "./nested-context.ts";
import { callableNames, offeredTool, runWithoutWrites, type Wait } from "./nested-plan.ts";
import type { NestedResult } from "./recording.ts";

interface SignIn {
  message: string;
  /** A function gets the id of the call to answer. */
  url: string | ((toolCallId: string) => MaybePromise<string>);
}

export interface HandlerInternals {
  readonly runtime: Runtime;
  /**
   * Returns what `produce` gave in an earlier run of this call's handler under the same `key`, or else calls it. The
   * value is stored only once the handler makes a nested call or waits.
   */
  record<Value extends Json>(key: string, produce: () => MaybePromise<Value>): Promise<Value>;
  /** Waits until server code says that the user has signed in. */
  signIn(request: SignIn): Promise<void>;
  /**
   * Waits as a job until the tool's `poll` says that the work is ready. From this call on, the handler has to be safe
   * to run again after a restart.
   */
  waitForPoll(pollState: Json, delayMs: number): Promise<unknown>;
  /** Like `context.call`, but it resolves with the result's event, also if the call failed. Do not change the event. */
  callLogged(tool: Tool | string, params?: object): Promise<NestedResult>;
  /** Whether an earlier run of the handler has called a tool of this name. */
  hasCalled(name: string): boolean;
  /** The names that `context.call` accepts. */
  toolNames(): string[];
  /** The step's tool of this name, unless a hook has taken it out of the request. */
  toolNamed(name: string): Tool | undefined;
  /** Keeps the handler in memory although all its nested calls wait, until the returned function is called. */
  keepRunning(): () => void;
}

export function internalsOf(context: ToolContext & { [NESTING]?: NestingParts }): HandlerInternals {
  const parts = context[NESTING];
  if (!parts) throw new TypeError("This needs the context that a tool's handler was given.");
  const { turn, outer, run, callLogged, waitFor } = parts;
  return {
    runtime: turn.runtime,
    record: (key, produce) => record(run(), outer.toolCall.id, key, produce),
    signIn: (request) => handled(waitFor(signInWait(request)).then(() => {})),
    waitForPoll: (pollState, delayMs) =>
      handled(waitFor({ kind: "task", decide: () => ({ suspend: { pollState, pollAt: Date.now() + delayMs } }) })),
    callLogged: (tool, params) => handled(callLogged(tool, params)),
    hasCalled: (name) => calledNamesOf(run()).has(name),
    toolNames: () => callableNames(turn, outer),
    toolNamed: (name) => offeredTool(turn, outer, name),
    keepRunning: () => keepRunning(run()),
  };
}

const calledNamesOf = memoize(
  ({ recording }: HandlerRun) =>
    new Set(recording.own("ToolCallRequested").flatMap(({ toolCall, prompt }) => (prompt ? [] : [toolCall.name]))),
);

/** The values of `record` by their keys: those that earlier runs have stored, and those of this run. */
const valuesOf = memoize(
  ({ recording }: HandlerRun) =>
    new Map<string, Promise<Json>>(
      recording.own("StepRecorded").map(({ stepId, value = null }) => [stepId, Promise.resolve(value)]),
    ),
);

function record<Value extends Json>(
  run: HandlerRun,
  parent: string,
  key: string,
  produce: () => MaybePromise<Value>,
): Promise<Value>;
function record(run: HandlerRun, parent: string, stepId: string, produce: () => MaybePromise<Json>): Promise<Json> {
  const create = async (): Promise<Json> => {
    const endHold = keepRunning(run);
    try {
      const value = toJson(await produce());
      run.unsaved.push({ type: "StepRecorded", parent, stepId, value });
      return value;
    } finally {
      endHold();
    }
  };
  const values = valuesOf(run);
  const value = values.get(stepId) ?? create();
  values.set(stepId, value);
  return value.then(clone);
}

function keepRunning(run: HandlerRun): () => void {
  let isHeld = true;
  run.holds++;
  run.reportsOwnWork = true;
  return () => {
    if (isHeld) run.holds--;
    isHeld = false;
    run.wakeUp?.();
  };
}

function signInWait({ message, url: given }: SignIn): Wait {
  return {
    kind: "signIn",
    message,
    async decide(turn, { supplied, toolCall }) {
      if (supplied) return { outcome: outcomeOfAnswer(supplied) };
      const signIn = await runWithoutWrites(turn, "The link to sign in", async ({ user }) => ({
        url: typeof given === "string" ? given : await given(toolCall.id),
        userId: user.id,
      }));
      return { wait: "signIn", fields: { message, signIn } };
    },
  };
}
