import * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import { type Json, toJsonText } from "../../common/json.ts";
import { MAX_CHILD_DEPTH } from "../../common/limits.ts";
import type { Call } from "../../kernel/calls/call.ts";
import { failed, type Verdict } from "../../kernel/calls/plan.ts";
import { compileSchema } from "../../kernel/definition/schema.ts";
import { type Tool, type ToolOptions, tool } from "../../kernel/definition/tool.ts";
import { PAUSED } from "../../kernel/ending.ts";
import type { Turn } from "../../kernel/turn/turn.ts";
import { childIdOf, conversationsOf } from "./children.ts";
import { childrenAtWork } from "./state.ts";

/** The options of `agentTool`, apart from `schema`. */
export interface AgentToolOptions<Params = { task: string }, Result = Json>
  extends Omit<ToolOptions<Params, Result>, "handler" | "readOnly" | "idempotent"> {
  /** The name that `createAgent` receives as `agent` for the sub-agent's conversation. */
  agent: string;
  /**
   * Builds the message that is sent to the sub-agent. Default: the `task` parameter or, if you give a `schema`, all the
   * parameters as JSON.
   */
  task?(params: Params): string;
  /** The schema that the result must match. It is also used as the sub-agent's `output`, if the sub-agent has none. */
  output?: z.ZodType<Result>;
}

const Task = z.object({
  task: z.string().describe("The whole task. The agent sees nothing else of this conversation."),
});

/**
 * Defines a tool that runs a sub-agent in a conversation of its own. The result is the sub-agent's last reply, or its
 * structured `output`.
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
  if (typeof agent !== "string" || agent === "")
    throw new TurnlogError("misconfigured", `${subject} needs \`agent\`, the name that createAgent is given.`);
  const taskOf = task ?? (schema ? toJsonText : (params: unknown) => Task.parse(params).task);
  return {
    ...tool({ ...options, schema: schema ?? Task, handler: "dynamic" }),
    reportSchema: output && compileSchema(output, subject),
    plan: (turn, call) => delegate(turn, call, agent, taskOf),
  };
}

/** Suspends the call with the child's task in its event. The outbox then starts the child. */
async function delegate(
  { runtime, log: { state }, agent }: Turn,
  { phase, params, toolCall, tool: called }: Call,
  name: string,
  taskOf: (params: unknown) => string,
): Promise<Verdict> {
  conversationsOf(runtime.host);
  const { lineage, loaded } = state;
  const { maxChildren } = agent.limits;
  if (state.paused) return failed(PAUSED);
  if ((lineage?.depth ?? 0) >= MAX_CHILD_DEPTH)
    return failed(`Agents can only be ${MAX_CHILD_DEPTH} levels deep (MAX_CHILD_DEPTH). Do this yourself.`);
  const atWork = childrenAtWork(state);
  if (atWork.length >= maxChildren)
    return atWork.some(({ background }) => !background)
      ? { wait: "room" }
      : failed(`${maxChildren} agents are at work, which is the limit (maxChildren).`);
  const task = await phase.run(`\`task\` of "${toolCall.name}"`, () => taskOf(params));
  const caps = [...(lineage?.caps ?? []), ...(loaded.features.release ? [runtime.host.conversationId] : [])];
  const brief = {
    agent: name,
    task: `${task}`,
    output: called?.reportSchema?.json,
    asks: lineage?.asks === true || agent.hooks.has("before:request"),
    tells: lineage?.tells ?? loaded.features.usage ?? false,
    caps: caps.length > 0 ? caps : undefined,
  };
  return { suspend: { child: await childIdOf(runtime, toolCall.id), brief } };
}
