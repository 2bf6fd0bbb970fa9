// Running a handler, and turning what it gives into a `PostToolCall`.
import { within } from "../../common/async.ts";
import { describeCause, report } from "../../common/error.ts";
import { parseBounded, toJsonText } from "../../common/json.ts";
import type { AgentLimits } from "../../common/limits.ts";
import { cutToBytes, cutWithMark } from "../../common/text.ts";
import type { ToolContext } from "../../definition/context.ts";
import { type Tool, ToolError } from "../../definition/tool.ts";
import { createEvent } from "../../events/event.ts";
import type { Desc } from "../../events/schema.ts";
import { traced } from "../host.ts";
import type { Outcome, Plan } from "./call-plan.ts";
import { errorResult } from "./ending.ts";
import type { Run } from "./run.ts";

type Handler = Exclude<Tool["handler"], "dynamic">;

export function runHandler(run: Run, plan: Plan, handler: Handler): Promise<Outcome> {
  const { id, name } = plan.toolCall;
  const attributes = { "gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.type": "function" };
  return traced(run.runner.host, "execute_tool", name, attributes, async (span) => {
    const outcome = await invoke(run, plan, handler);
    if ("error" in outcome) span?.setAttributes({ "error.type": outcome.code });
    return outcome;
  });
}

async function invoke(run: Run, { phase, tool, toolCall, params }: Plan, handler: Handler): Promise<Outcome> {
  const timeoutMs = tool?.timeout ?? run.agent.limits.toolTimeoutMs;
  const controller = new AbortController();
  const { promise: aborted, reject } = Promise.withResolvers<never>();
  const abort = (): void => {
    controller.abort(run.signal.reason);
    reject(run.signal.reason);
  };
  let running = true;
  const own: Pick<ToolContext, "signal" | "toolCallId" | "progress"> = {
    signal: controller.signal,
    toolCallId: toolCall.id,
    progress(data) {
      if (!running || run.ended) return;
      const text = toJsonText(data);
      const desc = { type: "ToolProgress", toolCallId: toolCall.id, data: parseBounded(text) } as const;
      run.log.feed.publishTransient(createEvent(desc, { turn: run.turnId }), text.length);
    },
  };
  // Copying descriptors keeps the context's getters lazy.
  const context: ToolContext = Object.create(null, {
    ...Object.getOwnPropertyDescriptors(phase.context),
    ...Object.getOwnPropertyDescriptors(own),
  });

  run.check();
  run.signal.addEventListener("abort", abort);
  try {
    const work = (async (): Promise<Outcome> => ({ result: await handler(params, context) }))();
    return await within(Promise.race([work, aborted]), timeoutMs, (): Outcome => {
      controller.abort(new DOMException("The tool timed out.", "TimeoutError"));
      const effect = tool?.readOnly ? "" : " It may or may not have taken effect.";
      return { code: "timeout", error: `The call timed out after ${timeoutMs} ms.${effect}` };
    });
  } catch (error) {
    if (error instanceof ToolError) return { code: "failed", error: error.message };
    const cause = describeCause(error);
    if (!run.ended) {
      const { owner, conversationId } = run.runner.host;
      const { name, id } = toolCall;
      report("tool_failed", { owner, conversationId, turn: run.turnId, tool: name, toolCallId: id, cause });
    }
    return { code: "failed", error: "Tool failed", cause };
  } finally {
    running = false;
    run.signal.removeEventListener("abort", abort);
  }
}

export function resultDesc(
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
