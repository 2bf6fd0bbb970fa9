// Running a handler, and turning what it gives into a `PostToolCall`.

import { describeCause, TurnlogError } from "../../common/error.ts";
import { parseBounded, toJsonText } from "../../common/json.ts";
import type { AgentLimits } from "../../common/limits.ts";
import { cutToBytes, cutWithMark } from "../../common/text.ts";
import type { ToolContext } from "../../definition/context.ts";
import { type Tool, ToolError } from "../../definition/tool.ts";
import { createEvent } from "../../events/event.ts";
import type { Desc } from "../../events/schema.ts";
import { errorResult } from "../ending.ts";
import { traced } from "../host.ts";
import type { Outcome, Plan } from "./call-plan.ts";
import type { Turn } from "./turn.ts";

type Handler = Exclude<Tool["handler"], "dynamic">;

export function runHandler(turn: Turn, plan: Plan, handler: Handler): Promise<Outcome> {
  const { id, name } = plan.toolCall;
  const attributes = { "gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.type": "function" };
  return traced(turn.home.host, "execute_tool", name, attributes, async (span) => {
    const outcome = await invoke(turn, plan, handler);
    if ("error" in outcome) span?.setAttributes({ "error.type": outcome.code });
    return outcome;
  });
}

async function invoke(turn: Turn, { phase, tool, toolCall, params }: Plan, handler: Handler): Promise<Outcome> {
  const timeoutMs = tool?.timeout ?? turn.agent.limits.toolTimeoutMs;
  const { id: toolCallId, name } = toolCall;
  let isRunning = true;
  const progress = (data: unknown): void => {
    if (!isRunning || turn.life.ended) return;
    const text = toJsonText(data);
    const desc = { type: "ToolProgress", toolCallId, data: parseBounded(text) } as const;
    turn.log.feed.publishTransient(createEvent(desc, { turn: turn.id }), text.length);
  };
  try {
    const outcome = await phase.runApart(timeoutMs, async (given) => {
      const context = Object.assign(given, { toolCallId, progress });
      const returned = await handler(params, context);
      return { result: isGenerator(returned) ? await lastOf(returned, context) : returned };
    });
    const effect = tool?.readOnly ? "" : " It may or may not have taken effect.";
    return outcome ?? { code: "timeout", error: `The call timed out after ${timeoutMs} ms.${effect}` };
  } catch (error) {
    turn.life.check();
    // Told of a limit, the model does not try again and again.
    if (error instanceof ToolError || (error instanceof TurnlogError && error.status === 429))
      return { code: "failed", error: `${error.message}` };
    const cause = describeCause(error);
    turn.home.report("tool_failed", { turn: turn.id, tool: name, toolCallId, cause });
    return { code: "failed", error: "Tool failed", cause };
  } finally {
    isRunning = false;
  }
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

export function resultOfCall(
  { toolCall, tool, params }: Plan,
  outcome: Outcome,
  limits: AgentLimits,
): Desc<"PostToolCall"> {
  if ("error" in outcome)
    return errorResult(toolCall, { ...outcome, error: cutWithMark(outcome.error, limits.maxRenderedChars) });
  try {
    const { result } = outcome;
    const json = toJsonText(result);
    const text = typeof result === "string" ? result : json;
    const rendered = cutWithMark(`${tool?.render ? tool.render(result, params) : text}`, limits.maxRenderedChars);
    const fitting = cutToBytes(text, limits.maxToolResultBytes).length;
    if (fitting < text.length)
      return { type: "PostToolCall", toolCall, result: cutWithMark(text, fitting), cut: true, rendered };
    return {
      type: "PostToolCall",
      toolCall,
      result: typeof result === "string" ? result : parseBounded(json),
      rendered,
    };
  } catch (error) {
    // Saying that it failed would invite the model to repeat a side effect.
    const message = "The tool ran, but its result could not be turned into text.";
    return errorResult(toolCall, { code: "outcome_unknown", error: message, cause: describeCause(error) });
  }
}
