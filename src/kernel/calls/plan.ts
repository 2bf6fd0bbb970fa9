// Deciding what becomes of a call: it runs, it waits, or its outcome is known without running it.

import { describeCount, describeLimit } from "../../common/amounts.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import type { Approval } from "../definition/hooks.ts";
import type { Tool } from "../definition/tool.ts";
import { OUTCOME_UNKNOWN } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import { type CallState, findJob, scheduledCount } from "../log/state.ts";
import type { Turn } from "../turn/turn.ts";
import { runBeforeHook, withParams } from "./before-hook.ts";
import { type Call, type Outcome, outcomeOfAnswer, outcomeOfJob, parseParams } from "./call.ts";
import { nearestTools } from "./tool-names.ts";

export type Handler = Exclude<Tool["handler"], "dynamic">;

export type Verdict =
  | { run: Handler }
  /** The call waits for a person's answer or, with "room", until one of the other suspended calls has finished. */
  | { wait: Desc<"ToolCallPending">["kind"] | "room"; timeout?: number; fields?: Partial<Desc<"ToolCallPending">> }
  /** The call is suspended without a handler having run. The fields go into its event. */
  | { suspend: Partial<Desc<"ToolCallSuspended">> }
  | { outcome: Outcome };

declare module "../definition/tool.ts" {
  interface Tool {
    /** Internal. For a tool that a feature implements: decides what becomes of a call that is allowed to run. */
    readonly plan?: (turn: Turn, call: Call) => Promise<Verdict>;
  }
}

/** A call of the running turn, with what is to become of it. */
export interface Plan extends Call {
  call: CallState;
  verdict: Verdict;
  /** The tools of the step that made the call. */
  tools: ReadonlyMap<string, Tool>;
  whileWaiting?: "queue";
  /** For a nested call: its handler is aborted when this ends. */
  life?: Lifetime;
  /** For a nested call that is safe to repeat: how long its events may stay unwritten. */
  commitDelayMs?: number;
}

export function approvalOf({ approval }: CallState): Approval | undefined {
  return approval && { approved: approval.approved === true, by: approval.by, comment: approval.comment };
}

/** A tool that the request did not offer is unknown, even if the agent has it. */
export function toolOf({ toolCall, nearest }: CallState, tools: ReadonlyMap<string, Tool>): Tool | undefined {
  return nearest ? undefined : tools.get(toolCall.name);
}

/** A nested call brings its own `tool`, and its `verdict` if that is known without the hooks. */
export async function planCall(
  turn: Turn,
  call: CallState,
  tools: ReadonlyMap<string, Tool>,
  { tool, verdict: known }: { tool?: Tool; verdict?: Verdict } = { tool: toolOf(call, tools) },
): Promise<Plan> {
  const edited = call.approval?.params;
  const toolCall = edited === undefined ? (call.shown ?? call.toolCall) : withParams(call.toolCall, edited);
  const draft: Omit<Plan, "verdict"> = {
    call,
    tool,
    tools,
    whileWaiting: tool?.whileWaiting === "queue" ? "queue" : undefined,
    toolCall,
    params: {},
    approval: approvalOf(call),
    phase: turn.phase(),
    extras: { attachments: call.supplied?.attachments },
  };
  const job = findJob(turn.log.state, toolCall.id);
  // The hooks and the handler of a call that has made nested calls read the stores as they did the first time.
  if (call.nesting && !job) draft.phase.writes.earlier = new Map(Object.entries(call.nesting.stores));
  if (job || call.early?.reportSeq !== undefined) {
    draft.toolCall = call.started ?? toolCall;
    draft.params = (tool && (await parseParams(draft.phase, tool, draft.toolCall.arguments)).params) ?? {};
    // If a restart has cut the handler off, the report shows that its work was under way.
    return { ...draft, verdict: job ? { outcome: await outcomeOfJob(turn.runtime, draft, job) } : { suspend: {} } };
  }
  const nearest = (): string[] => {
    const withheld = new Set(turn.log.state.withheld);
    const offered = turn.offered ?? [...tools.values()].filter(({ name }) => !withheld.has(name));
    return call.nearest ?? nearestTools(toolCall.name, offered);
  };
  const verdict = known ?? (tool ? await decide(turn, draft, tool) : unknownTool(toolCall.name, nearest()));
  turn.life.check();
  // A restart or a conflict of store writes has interrupted this call. Its handler runs again only if that is safe.
  const isRepeatable = tool?.readOnly || tool?.idempotent || call.isRepeatable;
  const isSafe = call.released ? !("wait" in verdict) : "run" in verdict && isRepeatable;
  return { ...draft, verdict: call.started && !isSafe ? { outcome: OUTCOME_UNKNOWN } : verdict };
}

/** Runs the call's checks and hooks. It writes the final parameters into `plan`. */
async function decide(turn: Turn, plan: Omit<Plan, "verdict">, tool: Tool): Promise<Verdict> {
  const { call, phase, approval } = plan;
  const parse = async (): Promise<Verdict | undefined> => {
    const { params, corrected, problem } = await parseParams(phase, tool, plan.toolCall.arguments);
    if (corrected) plan.toolCall = { ...plan.toolCall, arguments: corrected };
    plan.params = params ?? {};
    if (params) return undefined;
    // The model may never have seen the schema of a deferred tool.
    const hint = tool.deferred ? ` Its parameters are: ${JSON.stringify(tool.spec.parameters)}` : "";
    return invalid(`The arguments for "${tool.name}" are not valid: ${problem}.${hint}`);
  };
  if (call.isCut)
    return invalid(
      "The reply was cut off, by the limit on output tokens or by a filter, so this call may be incomplete and was not run. Make it again, shorter.",
    );
  const refused = await parse();
  if (call.supplied) return { outcome: outcomeOfAnswer(call.supplied) };
  if (call.approval?.expired)
    return { outcome: { code: "denied", error: "The call was denied: nobody approved it in time." } };
  if (approval && !approval.approved) {
    const by = approval.by === phase.user.id ? "" : " by another user";
    return {
      outcome: { code: "denied", error: `The call was denied${by}${approval.comment ? `: ${approval.comment}` : "."}` },
    };
  }
  if (refused) return refused;

  const hooked = turn.agent.hooks.has("before:toolCall") ? await runBeforeHook(plan, tool, call.approval) : {};
  const { outcome } = hooked;
  if (outcome && "error" in outcome) return { outcome };
  const refusedEdit = hooked.hasChangedParams ? await parse() : undefined;
  if (refusedEdit) return refusedEdit;

  let { needsApproval } = hooked;
  if (!approval && !outcome && !needsApproval) {
    const rule = tool.needsApproval;
    needsApproval = Boolean(
      typeof rule === "function"
        ? await phase.run(`\`needsApproval\` of "${tool.name}"`, (context) =>
            rule(plan.params, Object.assign(context, { toolCallId: call.toolCall.id })),
          )
        : rule,
    );
  }
  if (needsApproval && !approval) return { wait: "approval" };
  if (outcome) return { outcome };
  const full = tool.background && noRoomInBackground(turn);
  if (full) return failed(full);
  if (tool.plan) return tool.plan(turn, plan);
  return tool.handler === "dynamic" ? { wait: "dynamic" } : { run: tool.handler };
}

function noRoomInBackground({ log: { state }, agent: { limits }, state: { byJob } }: Turn): string | undefined {
  if (state.jobs.filter(({ background }) => background).length >= limits.maxJobs)
    return `${describeCount(limits.maxJobs)} background calls are under way, which is the limit (maxJobs).`;
  // Otherwise an outcome could start a call whose outcome starts another, for ever.
  if (byJob && scheduledCount(state, Date.now()) >= limits.maxScheduledTurns)
    return `The limit is ${describeLimit("maxScheduledTurns", limits.maxScheduledTurns, "calls in a row")}. No more can be started until someone writes again, or for a day.`;
  return undefined;
}

export function failed(error: string): Verdict {
  return { outcome: { code: "failed", error } };
}

export function unknownTool(name: string, nearest: string[]): Verdict {
  const hint = nearest.length > 0 ? ` The nearest names are: ${nearest.join(", ")}.` : "";
  return invalid(`Unknown tool ${JSON.stringify(name)}. Use a tool that you were given, by its exact name.${hint}`);
}

export function invalid(error: string): Verdict {
  return { outcome: { code: "invalid_call", error } };
}
