// Runs `onBeforeToolCall`, and writes the hook's changes of the parameters into the call's arguments.

import { TurnlogError } from "../../common/error.ts";
import { fieldsOf } from "../../models/fields.ts";
import type { Tool } from "../definition/tool.ts";
import { parsedArguments, type ToolCall } from "../events/values.ts";
import type { CallState } from "../log/state.ts";
import type { Phase } from "../phase/phase.ts";
import { type Call, type Outcome, outcomeOf, parseParams } from "./call.ts";

interface HookDecision {
  /** The result or the error that the hook has given in place of running the tool. */
  outcome?: Outcome;
  needsApproval?: boolean;
  /** If this is true, the call's arguments have to be parsed again. */
  hasChangedParams?: boolean;
}

/** `answer` is the answer to the call's approval, if it has one. This function may replace `call.toolCall`. */
export async function runBeforeHook(call: Call, tool: Tool, answer: CallState["approval"]): Promise<HookDecision> {
  const { phase, approval } = call;
  const decision: HookDecision = {};
  const before = new Map(Object.entries(call.params).map(([key, value]) => [key, paramsText(value)]));
  const fields = { toolCall: { ...call.toolCall }, params: call.params, tool, approval };
  const { params } = await phase.hook("before:toolCall", fields, (returned, payload) => {
    payload.params = returned.params ?? payload.params;
    decision.needsApproval ||= returned.needsApproval === true;
    if ("result" in returned) payload.result = returned.result;
    if ("result" in returned || returned.error !== undefined) decision.outcome = outcomeOf(returned);
    // No later handler may undo a refusal.
    return returned.error === undefined ? undefined : "last";
  });
  if (decision.outcome && "error" in decision.outcome) return decision;
  const changed = [...new Set([...before.keys(), ...Object.keys(params)])].filter(
    (key) => paramsText(params[key]) !== before.get(key),
  );
  // What was approved is what runs: its parameters have been through the hook already.
  const isSettled = answer && answer.params === undefined;
  if (changed.length > 0 && !isSettled)
    call.toolCall = await withChanges(phase, tool, call.toolCall, params, changed, before);
  return { ...decision, hasChangedParams: changed.length > 0 };
}

/** The call with the fields that a hook changed. The others stay as the model sent them, so they are transformed once. */
async function withChanges(
  phase: Phase,
  tool: Tool,
  toolCall: ToolCall,
  params: Call["params"],
  changed: string[],
  before: ReadonlyMap<string, string>,
): Promise<ToolCall> {
  const taking = (from: Call["params"]): ToolCall =>
    withParams(toolCall, {
      ...fieldsOf(parsedArguments(toolCall)),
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

/** A schema may turn text into a BigInt, which plain JSON cannot hold. */
function paramsText(params: unknown): string {
  return JSON.stringify(params, (_, value: unknown) => (typeof value === "bigint" ? `${value}` : value));
}

export function withParams(toolCall: ToolCall, params: unknown): ToolCall {
  return { ...toolCall, arguments: paramsText(params) };
}
