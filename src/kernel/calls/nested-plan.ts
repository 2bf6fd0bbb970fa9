// Deciding what becomes of one nested call: a call of a tool, a question, a sign-in or a task.

import type { MaybePromise } from "../../common/async.ts";
import { MAX_NESTING_DEPTH } from "../../common/limits.ts";
import type { Context } from "../definition/context.ts";
import type { CompiledSchema } from "../definition/schema.ts";
import type { Tool } from "../definition/tool.ts";
import type { Desc } from "../events/schema.ts";
import { outerCallsOf } from "../log/nested.ts";
import type { CallState } from "../log/state.ts";
import type { Turn } from "../turn/turn.ts";
import { outcomeOfAnswer } from "./call.ts";
import { invalid, type Plan, planCall, unknownTool, type Verdict } from "./plan.ts";
import { nearestTools } from "./tool-names.ts";

/** What a handler waits for in place of calling a tool: the user, or work that its tool polls. */
export interface Wait {
  kind: "question" | "signIn" | "task";
  message?: string;
  /** Says whether the call still has to wait, or has its outcome. */
  decide(turn: Turn, call: CallState): MaybePromise<Verdict>;
}

/** What a handler has asked for. A call by name of a tool that the step lacks has neither `tool` nor `waitFor`. */
export interface NestedRequest {
  name: string;
  arguments: string;
  tool?: Tool;
  waitFor?: Wait;
}

/** The step's tool of this name, unless a hook has taken it out of the request. */
export function offeredTool({ log }: Turn, { tools }: Plan, name: string): Tool | undefined {
  return log.state.withheld?.includes(name) ? undefined : tools.get(name);
}

/** The names that the handler of `outer` may call. */
export function callableNames(turn: Turn, outer: Plan): string[] {
  const withheld = new Set(turn.log.state.withheld);
  return [...outer.tools].flatMap(([name, tool]) => (!withheld.has(name) && mayCall(outer, tool) ? name : []));
}

function mayCall(outer: Plan, tool: Tool): boolean {
  return !outer.tool?.readOnly || tool.readOnly === true;
}

/** The event that opens a nested call. Its id follows from its place among the calls that the handler has made. */
export function requestEvent(outer: Plan, { tool, waitFor, ...toolCall }: NestedRequest): Desc<"ToolCallRequested"> {
  const parent = outer.toolCall.id;
  const isUnlisted = tool !== undefined && !outer.tools.has(tool.name);
  return {
    type: "ToolCallRequested",
    toolCall: {
      id: `${parent}_${(outer.call.nesting?.count ?? 0) + 1}`,
      name: toolCall.name,
      arguments: toolCall.arguments,
    },
    parent,
    readOnly: tool?.readOnly || waitFor !== undefined || undefined,
    prompt: waitFor && true,
    unlisted: isUnlisted ? { editable: tool.editable ? tool.spec.parameters : undefined } : undefined,
  };
}

export async function planNested(turn: Turn, outer: Plan, call: CallState, request: NestedRequest): Promise<Plan> {
  const { tool, waitFor } = request;
  const { tools } = outer;
  const known = waitFor ? await waitFor.decide(turn, call) : refusalOf(turn, outer, call, request);
  return planCall(turn, call, tools, { tool, verdict: known });
}

function refusalOf(turn: Turn, outer: Plan, call: CallState, { name, tool }: NestedRequest): Verdict | undefined {
  if (!tool) {
    const offered = callableNames(turn, outer).map((each) => ({ name: each }));
    return unknownTool(name, nearestTools(name, offered));
  }
  if (!mayCall(outer, tool))
    return invalid(`"${outer.toolCall.name}" is read-only, so it cannot call "${name}", which is not.`);
  if (outerCallsOf(turn.log.state, call).length > MAX_NESTING_DEPTH)
    return invalid(`Calls can only be nested ${MAX_NESTING_DEPTH} levels deep (MAX_NESTING_DEPTH).`);
  // `canAnswer` and `onCancel` run while the outer handler is not in memory. A tool that is not among the agent's
  // tools exists only in that handler, so its functions could not be reached then.
  if (call.unlisted && (tool.canAnswer || tool.onCancel))
    return invalid(`"${name}" has \`canAnswer\` or \`onCancel\`, so it must be one of the agent's \`tools\`.`);
  return undefined;
}

export function questionWait(message: string, schema: CompiledSchema, timeout: number | undefined): Wait {
  return {
    kind: "question",
    message,
    async decide(turn, { supplied }) {
      let problem = "";
      if (supplied) {
        // The answer has passed the JSON Schema. If it fails a rule that only zod knows, the question is put again.
        const checked =
          supplied.error === undefined &&
          (await runWithoutWrites(turn, "The schema of a question", () => schema.check(supplied.result)));
        if (!checked || checked.ok) return { outcome: outcomeOfAnswer(supplied) };
        problem = `\nThe last answer was not valid: ${checked.problem}`;
      }
      return { wait: "question", timeout, fields: { message: message + problem, schema: schema.json } };
    },
  };
}

/** Runs a user's function in a phase of its own, of which nothing is stored. */
export function runWithoutWrites<T>(turn: Turn, name: string, work: (context: Context) => MaybePromise<T>): Promise<T> {
  const phase = turn.phase();
  return phase.run(name, work).finally(() => phase.discard());
}
