// Running a tool's handler, with the parts of the context that only a handler has.

import { describeDuration } from "../../common/amounts.ts";
import { describeCause, TurnlogError } from "../../common/error.ts";
import { parseBounded, toJsonText } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { MAX_ATTACHMENTS, MAX_PROGRESS_CHARS } from "../../common/limits.ts";
import { type Context, Released, type ToolContext } from "../definition/context.ts";
import { ToolError } from "../definition/tool.ts";
import { MAY_HAVE_HAPPENED } from "../ending.ts";
import { createEvent } from "../events/event.ts";
import type { Desc } from "../events/schema.ts";
import { type Attachment, addSources, Source } from "../events/values.ts";
import { traced } from "../host.ts";
import { scheduleFromTool } from "../inbox/schedule.ts";
import { StoreConflict } from "../phase/stores.ts";
import type { Turn } from "../turn/turn.ts";
import { storeFile, withFiles } from "./attachments.ts";
import type { Outcome } from "./call.ts";
import type { HandlerRun } from "./handler-run.ts";
import { Abandoned, type Execute, NestedCalls } from "./nested.ts";
import { NestedCallError, nestingContext } from "./nested-context.ts";
import type { Handler, Plan } from "./plan.ts";

/** An outcome, a suspension with the handler's last progress, or a handler that waits for its nested calls. */
type Ran = (Outcome & { isConflict?: true }) | { suspended: Desc<"ToolProgress">[] } | { released: true };

export function runHandler(turn: Turn, plan: Plan, handler: Handler, execute: Execute): Promise<Ran> {
  const { id, name } = plan.toolCall;
  const attributes = { "gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.type": "function" };
  return traced(turn.runtime.host, "execute_tool", name, attributes, async (span) => {
    const outcome = await invoke(turn, plan, handler, execute);
    if ("error" in outcome) span?.setAttributes({ "error.type": outcome.code });
    return outcome;
  });
}

async function invoke(turn: Turn, plan: Plan, handler: Handler, execute: Execute): Promise<Ran> {
  const { phase, tool, call, toolCall, params, extras } = plan;
  const life = new Lifetime(plan.life ?? turn.life);
  let nested: NestedCalls | undefined;
  const startNesting = (): HandlerRun => {
    nested ??= new NestedCalls(turn, plan, life, execute);
    return nested.run;
  };
  const timeoutMs = tool?.timeout ?? turn.agent.limits.toolTimeoutMs;
  const { id: toolCallId } = toolCall;
  let isRunning = true;
  let isSuspended = false;
  let lastProgress: Desc<"ToolProgress">[] = [];
  const progress = (data: unknown): void => {
    if (!isRunning || turn.life.ended) return;
    const text = toJsonText(data);
    const desc = { type: "ToolProgress", toolCallId, parent: call.parent, data: parseBounded(text) } as const;
    lastProgress = text.length > MAX_PROGRESS_CHARS ? [] : [desc];
    turn.log.feed.publishTransient(createEvent(desc, { turn: turn.id }), text.length, turn.log.unpostponedSeq);
  };
  const attaching: Promise<Attachment>[] = [];
  const attach: ToolContext["attach"] = (file) => {
    phase.assertOpen();
    const stored = storeFile(turn, phase, file, attaching.length);
    stored.catch(() => {});
    attaching.push(stored);
    return stored;
  };
  const addSource: ToolContext["addSource"] = (source) => {
    phase.assertOpen();
    extras.sources = addSources(extras.sources, [Source.parse(source)]);
  };
  const schedule: ToolContext["schedule"] = (message) => scheduleFromTool(turn.runtime, message, phase);
  function suspend<Result>(): Result;
  function suspend(): void {
    isSuspended = true;
    // If the handler calls suspend() after its timeout, `onCancel` may have run too soon, so it is queued again.
    if (isRunning || !tool?.onCancel || turn.log.life.ended) return;
    const errand = { kind: "onCancel", turn: turn.id, toolCall } as const;
    turn.log.append([{ type: "DeliveryOwed", id: `late:${toolCallId}`, errand, user: turn.user }]);
  }
  const work = async (given: Context): Promise<Outcome> => {
    const own = { toolCallId, progress, attach, addSource, suspend, schedule };
    const context = Object.assign(given, own, nestingContext(turn, plan, startNesting));
    // A handler that has made nested calls before has to make them again.
    if (call.nesting) startNesting();
    const returned = await handler(params, context);
    const result = isGenerator(returned) ? await lastOf(returned, context) : returned;
    return attaching.length === 0 ? { result } : withFiles(turn, result, attaching, extras);
  };
  const outcome = await phase.runApart(timeoutMs, work, life).catch((error: unknown) => ({ thrown: error }));
  isRunning = false;
  const problem = await nested?.close(outcome && !("thrown" in outcome) ? "returned" : "threw");
  turn.life.check();
  if (problem) return failureOf(turn, plan, problem);
  if (outcome && "thrown" in outcome) return failureOf(turn, plan, outcome.thrown);
  if (nested?.run.files.length)
    extras.attachments = [...(extras.attachments ?? []), ...nested.run.files].slice(0, MAX_ATTACHMENTS);
  if (outcome) return isSuspended ? { suspended: lastProgress } : outcome;
  if (life.reason instanceof Released) return { released: true };
  const effect = tool?.readOnly ? "" : ` ${MAY_HAVE_HAPPENED}`;
  if (life.reason instanceof Abandoned)
    return { code: tool?.readOnly ? "cancelled" : "outcome_unknown", error: life.reason.message + effect };
  return { code: "timeout", error: `The call timed out after ${describeDuration(timeoutMs)}.${effect}` };
}

function failureOf(turn: Turn, { toolCall: { id, name } }: Plan, error: unknown): Ran {
  if (error instanceof StoreConflict) return { code: "failed", error: error.message, isConflict: true };
  if (error instanceof NestedCallError)
    return { code: "failed", error: `Its call of "${error.toolName}" failed. ${error.message}` };
  if (error instanceof ToolError) return { code: error.code, error: `${error.message}` };
  // The model is told about a rate limit, so that it does not try again and again.
  if (error instanceof TurnlogError && error.status === 429) return { code: "failed", error: error.message };
  const cause = describeCause(error);
  turn.runtime.report("tool_failed", { turn: turn.id, tool: name, toolCallId: id, cause });
  return { code: "failed", error: "Tool failed", cause };
}

/** Other things that can be iterated, such as an SDK's page of results, are values. */
function isGenerator(value: unknown): value is AsyncGenerator | Generator {
  return Object.prototype.toString.call(value).endsWith("Generator]");
}

/** What a generator returns or, failing that, last yields. Each yield is sent as progress. */
async function lastOf(iterator: AsyncGenerator | Generator, { progress, signal }: ToolContext): Promise<unknown> {
  for (let last: unknown; ; ) {
    const { done, value } = await iterator.next();
    if (done) return value === undefined ? last : value;
    if (signal.aborted) return iterator.return(undefined);
    progress(value);
    last = value;
  }
}
