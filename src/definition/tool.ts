import type * as z from "zod";
import type { MaybePromise } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import type { ToolSpec, User } from "../events/values.ts";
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
  /** Milliseconds until the call is aborted and the model is told. Default: ten minutes. */
  timeout?: number;
  /** The call waits for a yes. */
  needsApproval?: boolean | Method<[params: Params, context: CallContext], MaybePromise<boolean>>;
  /** Who may answer a waiting call. Default: the conversation's owner. */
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
  if (!/^[\w-]{1,64}$/.test(name)) {
    throw new TurnlogError("misconfigured", `${subject} needs a name of 1 to 64 letters, digits, "_" or "-".`);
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
