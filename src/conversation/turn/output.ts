import { toJson } from "../../common/json.ts";
import type { Checked, CompiledSchema } from "../../definition/schema.ts";
import type { Ending } from "./ending.ts";
import type { Run } from "./run.ts";

/** How a reply with no calls ends the turn. If it does not match `output`, the model may be asked to repair it. */
export async function complete(run: Run): Promise<Ending | undefined> {
  const { output, limits } = run.agent;
  if (!output) return { reason: "completed" };
  const checked = await checkReply(output, run.log.state.window.entries.at(-1)?.message.content ?? "");
  if (checked.ok) return { reason: "completed", output: toJson(checked.value) };

  if (run.turn.repairs >= limits.maxOutputRepairs || run.turn.steps >= (run.maxStep ?? Infinity)) {
    const message = `The model's reply does not match \`output\`: ${checked.problem}`;
    return { reason: "failed", error: { code: "invalid_output", message } };
  }
  const content = `Your reply does not match the schema: ${checked.problem}\nSend the corrected JSON, and nothing else.`;
  run.stage({ type: "Diagnostics", content, repair: true });
  return undefined;
}

async function checkReply(schema: CompiledSchema, reply: string): Promise<Checked> {
  // Models that ignore a response format tend to put their JSON in a Markdown fence.
  const fence = /^```(?:json)?\s/im.exec(reply);
  const fenced = fence && reply.slice(fence.index + fence[0].length, reply.lastIndexOf("```"));
  let value: unknown;
  try {
    value = JSON.parse(fenced ?? reply);
  } catch {
    return { ok: false, problem: "it is not valid JSON." };
  }
  return schema.check(value);
}
