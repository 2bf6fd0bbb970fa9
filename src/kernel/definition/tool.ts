import type * as z from "zod";
import type { MaybePromise } from "../../common/async.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import type { CALL_CODES, Desc } from "../events/schema.ts";
import { TOOL_NAME, TOOL_NAME_RULE, type ToolSpec, type User } from "../events/values.ts";
import type { CallContext, ToolContext } from "./context.ts";
import { type CompiledSchema, compileSchema, type JsonSchema } from "./schema.ts";

/** A function type whose parameters are bivariant, like a method's, so that different tools fit in one array. */
type Method<Args extends unknown[], Result> = { call(...args: Args): Result }["call"];

/** The options of `tool`, apart from `schema`. */
export interface ToolOptions<Params = unknown, Result = unknown> {
  /** 1 to 64 letters, digits, `_` or `-`. */
  name: string;
  description: string;
  /**
   * Runs the call. If the handler is a generator, each yielded value is sent as progress and the last is the result.
   * With `"dynamic"` there is no handler: the result comes from `onBeforeToolCall`, or else the call waits for an
   * answer.
   */
  handler:
    | Method<[params: Params, context: ToolContext], AsyncGenerator<Result> | Generator<Result> | MaybePromise<Result>>
    | "dynamic";
  /** Returns the text that the model reads in place of the result's JSON. The client still sees the result. */
  render?(result: Result, params: Params): string;
  /**
   * Keeps the result's text in the model's context when older messages are pruned, as for instructions that the tool
   * loads. Kept results share a quarter of the context, and beyond that the oldest give way. A function decides for
   * each call. If it returns a string, the result replaces this tool's earlier results that had the same string.
   */
  keepResult?: boolean | Method<[params: Params], boolean | string>;
  /**
   * The tool has no side effects. Its calls run in parallel with adjacent read-only calls, and run again if a restart
   * interrupts them.
   */
  readOnly?: boolean;
  /** The handler is safe to run again, with the same `context.toolCallId`, if a restart interrupts it. */
  idempotent?: boolean;
  /**
   * Milliseconds until the call times out and the model is told so. Default: ten minutes for a handler, a day for a
   * suspended call, and no timeout for a dynamic call.
   */
  timeout?: number;
  /**
   * If the call suspends, the model is told that the work has started and the conversation continues. The outcome
   * arrives later as a message.
   */
  background?: boolean;
  /** Stops the call's work. It runs at least once if the call is cancelled, times out, is interrupted or is erased. */
  onCancel?(params: Params, context: CallContext): unknown;
  /** Milliseconds until a call that is waiting for approval is denied. Default: no timeout. */
  approvalTimeout?: number;
  /** Whether a call must wait for a person's approval before it runs. */
  needsApproval?: boolean | Method<[params: Params, context: CallContext], MaybePromise<boolean>>;
  /**
   * Whether `user` may answer a waiting call. Default: the user who started the turn and the conversation's owner may.
   */
  canAnswer?(user: User, params: Params): MaybePromise<boolean>;
  /** Whether the person who approves a call may change its `params`. */
  editable?: boolean;
  /**
   * What happens when a new message arrives while a call of this tool is waiting. With `"close"` (the default) the call
   * is closed, and with `"queue"` the message waits in the queue.
   */
  whileWaiting?: "close" | "queue";
  /**
   * Leaves the tool's definition out of requests, until the model searches for the tool. It needs `toolSearch()` from
   * `turnlog/search`.
   */
  deferred?: boolean;
}

// This is declared here because `Tool` depends on `ToolContext`, and the lint allows no cycle of imports.
declare module "./context.ts" {
  interface ToolContext {
    /**
     * Calls another tool, or one of the turn's tools by its name, and returns the whole result. The call passes the
     * hooks and may wait for an approval. If it fails, this throws a `ToolError` with the call's `code`.
     *
     * After a wait or a restart, the handler runs again from the top and gets the recorded results. So only an
     * `idempotent` or `readOnly` tool may use this, and a `readOnly` one may call only read-only tools.
     *
     * @example
     * const order = await context.call<Order>(findOrder, { id });
     */
    call<Result = unknown>(tool: Tool | string, params?: object): Promise<Result>;
  }
}

/** A tool that the model can call. Create one with `tool` or `agentTool`. */
export interface Tool extends ToolOptions {
  readonly spec: ToolSpec;
  readonly check: CompiledSchema["check"];
  /** Internal. The result that is reported for a suspended call of this tool has to fit this schema. */
  readonly reportSchema?: CompiledSchema;
  /**
   * Internal. The handler may make nested calls and run again after a wait, although it is not safe to repeat. If a
   * restart interrupts the handler, the outcome is unknown.
   */
  readonly resumable?: boolean;
  /** Internal. A user has chosen this tool's name. If another tool has that name, this one is left out. */
  readonly isOptional?: boolean;
}

/**
 * Defines a tool. A zod schema both validates and types the parameters. A plain JSON Schema only validates them.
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

/** The `kept` field for the event that stores a result of this call. */
export function keptMarkOf(tool: Tool | undefined, params: unknown): Desc<"PostToolCall">["kept"] {
  try {
    const kept = typeof tool?.keepResult === "function" ? tool.keepResult(params) : tool?.keepResult;
    return kept ? { readOnly: tool?.readOnly, key: typeof kept === "string" ? kept : undefined } : undefined;
  } catch (error) {
    // The tool has run, so its result is stored whatever happens here.
    report("hook_failed", { hook: "keepResult", cause: describeCause(error) });
    return undefined;
  }
}

const NO_PARAMS: JsonSchema = { type: "object", properties: {} };

/**
 * Throw a `ToolError` in a handler to give the model a message that it can act on. For any other exception, the model
 * reads only "Tool failed". `context.call` and `context.ask` throw one too, whose `code` says why.
 *
 * @example
 * throw new ToolError("No order has that number. Ask the customer to check it.");
 */
export class ToolError extends Error {
  override readonly name = "ToolError";
  /** Why a nested call failed, such as `denied` or `timeout`. Default: `failed`. */
  readonly code: (typeof CALL_CODES)[number];

  constructor(message?: string, options?: ErrorOptions & { code?: ToolError["code"] }) {
    super(message, options);
    this.code = options?.code ?? "failed";
  }
}
