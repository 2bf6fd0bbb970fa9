import * as z from "zod";
import type { MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { type Json, toJsonText } from "../../common/json.ts";
import { TOOL_NAME, TOOL_NAME_RULE, type ToolSpec, type User } from "../events/values.ts";
import type { CallContext, ToolContext } from "./context.ts";
import { type CompiledSchema, compileSchema, type JsonSchema } from "./schema.ts";

/** A function type that is compared as a method is, so that tools of any parameters fit in one list. */
type Method<Args extends unknown[], Result> = { call(...args: Args): Result }["call"];

/** What `tool` takes, apart from the schema. */
export interface ToolOptions<Params = unknown, Result = unknown> {
  /** Letters, digits, `_` and `-`, at most 64. */
  name: string;
  description: string;
  /**
   * Runs the call. What a generator yields is progress, and the last is the result. With `"dynamic"`, the result
   * comes from `onBeforeToolCall` or, failing that, from outside.
   */
  handler:
    | Method<[params: Params, context: ToolContext], AsyncGenerator<Result> | Generator<Result> | MaybePromise<Result>>
    | "dynamic";
  /** What the model reads, in place of the result's JSON. The client still sees the result. */
  render?(result: Result, params: Params): string;
  /** It changes nothing, so it runs together with such neighbours, and again if a restart interrupts it. */
  readOnly?: boolean;
  /** It is safe to run again, with the same `context.toolCallId`, if a restart interrupts it. */
  idempotent?: boolean;
  /**
   * Milliseconds until the call is given up and the model is told. Default: ten minutes for a handler, a day for a
   * suspended call, and none for a dynamic one.
   */
  timeout?: number;
  /** If the call suspends, the model gets a receipt and the chat goes on. The outcome follows as a message. */
  background?: boolean;
  /** Stops the call's work. It runs at least once if the call is cancelled, times out, is cut off or is erased. */
  onCancel?(params: Params, context: CallContext): unknown;
  /** Milliseconds until a call that waits for approval is denied. Default: none. */
  approvalTimeout?: number;
  /** The call waits for a yes. */
  needsApproval?: boolean | Method<[params: Params, context: CallContext], MaybePromise<boolean>>;
  /** Who may answer a waiting call. Default: the user whose turn made it, and the conversation's owner. */
  canAnswer?(user: User, params: Params): MaybePromise<boolean>;
  /** An approval may come with other `params`. */
  editable?: boolean;
  /** What a new message does to this tool's waiting call: closes it (the default), or waits in the queue. */
  whileWaiting?: "close" | "queue";
}

/** Something that the model can call. Make one with `tool`. */
export interface Tool extends ToolOptions {
  readonly spec: ToolSpec;
  readonly check: CompiledSchema["check"];
  /** Set by `agentTool`. */
  readonly child?: { agent: string; task(params: unknown): string; output: CompiledSchema | undefined };
}

/**
 * Defines a tool. A zod schema types its parameters; a plain JSON Schema is checked just the same.
 *
 * @example
 * const add = tool({
 *   name: "add",
 *   description: "Add two numbers",
 *   readOnly: true,
 *   schema: z.object({ a: z.number(), b: z.number() }),
 *   handler: ({ a, b }) => a + b,
 * });
 */
export function tool<Schema extends z.ZodType, Result>(
  options: ToolOptions<z.output<Schema>, Result> & { schema: Schema },
): Tool;
export function tool<Params = Record<string, unknown>, Result = unknown>(
  options: ToolOptions<Params, Result> & { schema?: JsonSchema },
): Tool;
export function tool({ schema = NO_PARAMS, ...options }: ToolOptions & { schema?: z.ZodType | JsonSchema }): Tool {
  const { name, description } = options;
  const subject = `Tool ${JSON.stringify(name)}`;
  if (!TOOL_NAME.test(name)) {
    throw new TurnlogError("misconfigured", `${subject} needs a name of ${TOOL_NAME_RULE}.`);
  }
  for (const option of ["timeout", "approvalTimeout"] as const) {
    if (!((options[option] ?? 0) >= 0))
      throw new TurnlogError("misconfigured", `${subject} needs milliseconds as its \`${option}\`.`);
  }
  const { json, check } = compileSchema(schema, subject);
  if ((json.type ?? "object") !== "object") {
    throw new TurnlogError(
      "misconfigured",
      `${subject} needs a schema of an object: wrap it, as in z.object({ value }).`,
    );
  }
  return { ...options, check, spec: { name, description, parameters: { type: "object", ...json } } };
}

/** What `agentTool` takes, apart from the schema. */
export interface AgentToolOptions<Params = { task: string }, Result = Json>
  extends Omit<ToolOptions<Params, Result>, "handler" | "readOnly" | "idempotent"> {
  /** What `createAgent` is given as `agent` for the sub-agent's conversation. */
  agent: string;
  /** The message that the sub-agent is sent. Default: `task`, or with a schema of your own, the parameters as JSON. */
  task?(params: Params): string;
  /** The result must fit it. It is also the sub-agent's `output`, if that has none. */
  output?: z.ZodType<Result>;
}

const Task = z.object({
  task: z.string().describe("The whole task. The agent sees nothing else of this conversation."),
});

/**
 * Defines a tool whose work is another agent's conversation. That agent's last reply, or its `output`, is the result.
 *
 * @example
 * const research = agentTool({ name: "research", description: "Look into one question", agent: "researcher" });
 */
export function agentTool<Schema extends z.ZodType = typeof Task, Result = Json>(
  options: AgentToolOptions<z.output<Schema>, Result> & { schema?: Schema },
): Tool;
export function agentTool({
  agent,
  task,
  output,
  schema,
  ...options
}: AgentToolOptions<unknown, unknown> & { schema?: z.ZodType }): Tool {
  const subject = `Tool ${JSON.stringify(options.name)}`;
  if (!agent)
    throw new TurnlogError("misconfigured", `${subject} needs \`agent\`, the name that createAgent is given.`);
  const child = {
    agent,
    task: task ?? (schema ? toJsonText : (params: unknown) => Task.parse(params).task),
    output: output && compileSchema(output, subject),
  };
  return { ...tool({ ...options, schema: schema ?? Task, handler: "dynamic" }), child };
}

const NO_PARAMS: JsonSchema = { type: "object", properties: {} };

/**
 * Throw it in a handler to give the model an error that it can act on. Any other throw reads "Tool failed".
 *
 * @example
 * throw new ToolError("No order has that number. Ask the customer to check it.");
 */
export class ToolError extends Error {
  override readonly name = "ToolError";
}
