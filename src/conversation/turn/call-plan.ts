// Deciding what becomes of a call: it runs, it waits, or its outcome is known without running it.

import { TurnlogError } from "../../common/error.ts";
import { isRecord } from "../../common/json.ts";
import type { Approval, CallPayload } from "../../definition/hooks.ts";
import type { Tool } from "../../definition/tool.ts";
import type { Desc } from "../../events/schema.ts";
import type { ToolCall } from "../../events/values.ts";
import type { CallState } from "../../log/state.ts";
import { readArguments } from "../../models/arguments.ts";
import { type CallError, OUTCOME_UNKNOWN } from "../ending.ts";
import type { Phase } from "../phase.ts";
import type { Turn } from "./turn.ts";

export type Outcome = { result: unknown } | CallError;

type Verdict =
  { run: Exclude<Tool["handler"], "dynamic"> } | { wait: Desc<"ToolCallPending">["kind"] } | { outcome: Outcome };

/** A call with its phase open. `toolCall` has the arguments as edits and hooks left them. */
export interface Plan extends CallPayload {
  call: CallState;
  tool: Tool | undefined;
  phase: Phase;
  verdict: Verdict;
  /** What the handler, or the answer, has added to the result. */
  extras: Pick<Desc<"PostToolCall">, "attachments" | "sources"> & { refusals?: string };
}

export type Params =
  | { params: Record<string, unknown>; corrected?: string; problem?: undefined }
  | { params?: undefined; corrected?: undefined; problem: string };

/** A call's arguments, checked against its tool's schema. */
export async function parseParams(phase: Phase, tool: Tool, text: string): Promise<Params> {
  const { value, corrected, problem } = readArguments(text, tool.spec.parameters);
  if (!value) return { problem };
  const checked = await phase.run(`The schema of "${tool.name}"`, () => tool.check(value));
  if (!checked.ok) return { problem: checked.problem };
  return isRecord(checked.value) ? { params: checked.value, corrected } : { problem: "the schema must give an object" };
}

export function approvalOf({ approval }: CallState): Approval | undefined {
  return approval && { approved: approval.approved === true, by: approval.by, comment: approval.comment };
}

export async function planCall(turn: Turn, call: CallState, tools: ReadonlyMap<string, Tool>): Promise<Plan> {
  const tool = tools.get(call.toolCall.name);
  const edited = call.approval?.params;
  const toolCall = edited === undefined ? (call.shown ?? call.toolCall) : withParams(call.toolCall, edited);
  const draft = {
    call,
    tool,
    toolCall,
    params: {},
    approval: approvalOf(call),
    phase: turn.phase(),
    extras: { attachments: call.supplied?.attachments },
  };
  const verdict = tool
    ? await decide(turn, draft, tool)
    : invalid(`Unknown tool ${JSON.stringify(toolCall.name)}. Use a tool that you were given, by its exact name.`);
  turn.life.check();
  // A restart or a clash has interrupted this call. Its hooks have run again, but its handler may only if that is safe.
  const unsafe = call.started && !("run" in verdict && (tool?.readOnly || tool?.idempotent));
  return { ...draft, verdict: unsafe ? { outcome: OUTCOME_UNKNOWN } : verdict };
}

/** Leaves the parameters that it settles on in `plan`. */
async function decide(turn: Turn, plan: Omit<Plan, "verdict">, tool: Tool): Promise<Verdict> {
  const { call, phase, approval } = plan;
  const parse = async (): Promise<Verdict | undefined> => {
    const { params, corrected, problem } = await parseParams(phase, tool, plan.toolCall.arguments);
    if (corrected) plan.toolCall = { ...plan.toolCall, arguments: corrected };
    plan.params = params ?? {};
    return params ? undefined : invalid(`The arguments for "${tool.name}" are not valid: ${problem}.`);
  };
  if (call.isCut)
    return invalid(
      "The reply reached the limit on output tokens, so this call may be incomplete and was not run. Make it again, shorter.",
    );
  const refused = await parse();
  if (call.supplied) return { outcome: outcomeOf(call.supplied) };
  if (approval && !approval.approved) {
    const by = approval.by === phase.user.id ? "" : " by another user";
    return {
      outcome: { code: "denied", error: `The call was denied${by}${approval.comment ? `: ${approval.comment}` : "."}` },
    };
  }
  if (refused) return refused;

  let asked: Outcome | undefined;
  let needsApproval = false;
  if (turn.agent.hooks.has("before:toolCall")) {
    const before = new Map(Object.entries(plan.params).map(([key, value]) => [key, paramsText(value)]));
    const fields = { toolCall: { ...plan.toolCall }, params: plan.params, tool, approval };
    const { params } = await phase.hook("before:toolCall", fields, (returned, payload) => {
      payload.params = returned.params ?? payload.params;
      needsApproval ||= returned.needsApproval === true;
      if ("result" in returned) payload.result = returned.result;
      if ("result" in returned || returned.error !== undefined) asked = outcomeOf(returned);
      // No later handler may undo a refusal.
      return returned.error === undefined ? undefined : "last";
    });
    if (asked && "error" in asked) return { outcome: asked };
    const changed = [...new Set([...before.keys(), ...Object.keys(params)])].filter(
      (key) => paramsText(params[key]) !== before.get(key),
    );
    // What was approved is what runs: its parameters have been through the hook already.
    const isSettled = approval && call.approval?.params === undefined;
    if (changed.length > 0 && !isSettled)
      plan.toolCall = await withChanges(phase, tool, plan.toolCall, params, changed, before);
    const refusedEdit = changed.length > 0 ? await parse() : undefined;
    if (refusedEdit) return refusedEdit;
  }

  if (!approval && !asked && !needsApproval) {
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
  if (asked) return { outcome: asked };
  return tool.handler === "dynamic" ? { wait: "dynamic" } : { run: tool.handler };
}

/** The call with the fields that a hook changed. The others stay as the model sent them, so they are transformed once. */
async function withChanges(
  phase: Phase,
  tool: Tool,
  toolCall: ToolCall,
  params: Plan["params"],
  changed: string[],
  before: ReadonlyMap<string, string>,
): Promise<ToolCall> {
  const taking = (from: Plan["params"]): ToolCall =>
    withParams(toolCall, {
      ...JSON.parse(toolCall.arguments.trim() || "{}"),
      ...Object.fromEntries(changed.map((key) => [key, from[key]])),
    });
  const edited = taking(params);
  const { params: once } = await parseParams(phase, tool, edited.arguments);
  const twice = once && (await parseParams(phase, tool, taking(once).arguments)).params;
  // A schema may tidy an edit, as by trimming it. It may not ignore it, or convert it as it does the model's value.
  const holds = (key: string): boolean => {
    const value = paramsText(once?.[key]);
    if (params[key] === undefined || value === paramsText(params[key])) return true;
    return value !== before.get(key) && value === paramsText(twice?.[key]);
  };
  if (!once || changed.every(holds)) return edited;
  throw new TurnlogError(
    "misconfigured",
    `onBeforeToolCall changed a field that the schema of "${tool.name}" lacks or transforms, so it would be lost or transformed twice: leave that to the handler.`,
  );
}

/** The outcome that a hook or an answer gives. */
export function outcomeOf({ result, error }: { result?: unknown; error?: string }): Outcome {
  return error === undefined ? { result } : { code: "failed", error: `${error}` };
}

/** A schema may turn text into a BigInt, which plain JSON cannot hold. */
function paramsText(params: unknown): string {
  return JSON.stringify(params, (_, value: unknown) => (typeof value === "bigint" ? `${value}` : value));
}

function withParams(toolCall: ToolCall, params: unknown): ToolCall {
  return { ...toolCall, arguments: paramsText(params) };
}

function invalid(error: string): Verdict {
  return { outcome: { code: "invalid_call", error } };
}
