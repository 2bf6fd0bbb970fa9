// The parts of a handler's context that make nested calls.

import type * as z from "zod";
import { describeLimit } from "../../common/amounts.ts";
import { clone, type Json, toJsonText } from "../../common/json.ts";
import type { Question, ToolContext } from "../definition/context.ts";
import { compileSchema, type JsonSchema } from "../definition/schema.ts";
import { type Tool, ToolError } from "../definition/tool.ts";
import type { Turn } from "../turn/turn.ts";
import type { HandlerRun } from "./handler-run.ts";
import { type NestedRequest, offeredTool, questionWait, type Wait } from "./nested-plan.ts";
import type { Plan } from "./plan.ts";
import type { NestedResult } from "./recording.ts";

/** The key under which a handler's context has its `NestingParts`. */
export const NESTING: unique symbol = Symbol("nesting");

/** What `internals.ts` builds on. */
export interface NestingParts {
  turn: Turn;
  outer: Plan;
  run(): HandlerRun;
  callLogged(tool: Tool | string, params?: object): Promise<NestedResult>;
  waitFor(wait: Wait): Promise<Json>;
}

/** What `context.call` and `context.ask` throw. If a handler lets it through, the outer call fails with another code. */
export class NestedCallError extends ToolError {
  readonly toolName: string;

  constructor(toolName: string, message: string, code: ToolError["code"] | undefined) {
    super(message, { code });
    this.toolName = toolName;
  }
}

type Parts = Pick<ToolContext, "call" | "ask"> & { [NESTING]: NestingParts };

/** `run` is called when the handler first needs it, so that a handler which makes no nested call pays nothing. */
export function nestingContext(turn: Turn, outer: Plan, run: () => HandlerRun): Parts {
  const send = async (request: NestedRequest): Promise<NestedResult> => {
    if (outer.tool?.readOnly || outer.tool?.idempotent || outer.tool?.resumable) return run().request(request);
    throw new ToolError(
      `"${outer.toolCall.name}" must be \`idempotent\` or \`readOnly\` to use context.call or context.ask, because its handler runs again after a wait.`,
    );
  };
  const callLogged = async (given: Tool | string, params: object = {}): Promise<NestedResult> => {
    const name = typeof given === "string" ? given : given.name;
    const tool = typeof given === "string" || outer.tools.has(name) ? offeredTool(turn, outer, name) : given;
    return send({ name, arguments: toJsonText(params), tool });
  };
  const waitFor = async (given: Wait): Promise<Json> =>
    unwrap(await send({ name: given.kind, arguments: toJsonText({ message: given.message }), waitFor: given }));
  const unwrap = ({ toolCall: { name }, result = null, error, code, cut }: NestedResult): Json => {
    if (error !== undefined) throw new NestedCallError(name, error, code);
    if (!cut) return clone(result);
    const limit = describeLimit("maxToolResultBytes", turn.agent.limits.maxToolResultBytes);
    throw new NestedCallError(name, `The call ran, but its result is larger than ${limit}.`, "failed");
  };
  const answerTo = async ({ message, schema: given, timeout }: Question): Promise<unknown> => {
    if (!given) throw new TypeError("A question needs a `schema` for its answer, such as z.string().");
    if (!((timeout ?? 0) >= 0)) throw new TypeError("A question needs milliseconds as its `timeout`.");
    const schema = compileSchema(given, "A question");
    const checked = await schema.check(await waitFor(questionWait(`${message}`, schema, timeout)));
    if (checked.ok) return checked.value;
    throw new NestedCallError("question", `The answer is not valid: ${checked.problem}`, "failed");
  };

  function call<Result>(tool: Tool | string, params?: object): Promise<Result>;
  function call(tool: Tool | string, params?: object): Promise<unknown> {
    return handled(callLogged(tool, params).then(unwrap));
  }
  function ask<Schema extends z.ZodType>(question: Question<Schema>): Promise<z.output<Schema>>;
  function ask<Answer>(question: Question<JsonSchema>): Promise<Answer>;
  function ask(question: Question): Promise<unknown> {
    return handled(answerTo(question));
  }
  return { call, ask, [NESTING]: { turn, outer, run, callLogged, waitFor } };
}

/** A handler may start a call long before it awaits the call, or never await it. */
export function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
