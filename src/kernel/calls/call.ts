// One call of a tool, in a turn or after it: its parameters, and the way from its outcome to its result.

import { describeCause } from "../../common/error.ts";
import { clone, isRecord, parseBounded, toJsonText } from "../../common/json.ts";
import { cutToBytes, cutWithMark } from "../../common/text.ts";
import { readArguments } from "../../models/arguments.ts";
import type { Definition } from "../definition/definition.ts";
import type { CallPayload } from "../definition/hooks.ts";
import { keptMarkOf, type Tool } from "../definition/tool.ts";
import { type CallError, errorResult, OUTCOME_UNKNOWN } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import { addSources } from "../events/values.ts";
import { descAt } from "../log/read.ts";
import type { Job } from "../log/state.ts";
import type { Phase } from "../phase/phase.ts";
import type { Runtime } from "../runtime.ts";

export type Outcome = { result: unknown } | CallError;

/** A call with its phase open. `toolCall` has the arguments as edits and hooks left them. */
export interface Call extends CallPayload {
  tool: Tool | undefined;
  phase: Phase;
  /** What the handler, or the answer, has added to the result. */
  extras: Pick<Desc<"PostToolCall">, "attachments" | "sources" | "revised"> & { refusals?: string };
}

export type Params =
  | { params: Record<string, unknown>; corrected?: string; problem?: undefined }
  | { params?: undefined; corrected?: undefined; problem: string };

/** A call's arguments, checked against its tool's schema. */
export async function parseParams(phase: Phase, tool: Tool, text: string): Promise<Params> {
  const { value, corrected, problem } = readArguments(text, tool.spec.parameters);
  if (!value) return { problem };
  const checked = await phase.runWithoutContext(`The schema of "${tool.name}"`, () => tool.check(value));
  if (!checked.ok) return { problem: checked.problem };
  return isRecord(checked.value) ? { params: checked.value, corrected } : { problem: "the schema must give an object" };
}

/** The outcome that a hook or an answer gives. */
export function outcomeOf({
  result,
  error,
  code = "failed",
}: {
  result?: unknown;
  error?: string;
  code?: CallError["code"];
}): Outcome {
  return error === undefined ? { result } : { code, error: `${error}` };
}

export function outcomeOfAnswer(answer: Desc<"ToolCallAnswered">): Outcome {
  return outcomeOf({ ...answer, code: answer.expired ? "timeout" : "failed" });
}

/** The outcome that was reported for a suspended call. The report's files and sources are put into `extras`. */
export async function outcomeOfJob({ log }: Runtime, { phase, tool, extras }: Call, job: Job): Promise<Outcome> {
  const suspended = descAt(log, job.seq, "ToolCallSuspended");
  const reported = descAt(log, job.reportSeq, "ToolCallReported");
  if (!suspended || !reported) return OUTCOME_UNKNOWN;
  const attachments = [...(suspended.attachments ?? []), ...(reported.attachments ?? [])];
  if (attachments.length > 0) extras.attachments = attachments;
  if (suspended.sources || reported.sources) extras.sources = addSources(suspended.sources, reported.sources);
  if (reported.error !== undefined || !tool?.reportSchema) return outcomeOf(reported);
  const { reportSchema } = tool;
  const checked = await phase.runWithoutContext(`\`output\` of "${tool.name}"`, () =>
    reportSchema.check(reported.result),
  );
  return checked.ok
    ? { result: checked.value }
    : { code: "failed", error: `The agent's result is not valid: ${checked.problem}` };
}

/** The outcome as `onToolCall` leaves it. */
export async function review(
  { agent }: Runtime,
  { phase, tool, toolCall, params, approval, extras }: Call,
  given: Outcome,
): Promise<Outcome> {
  if (!agent.hooks.has("toolCall")) return given;
  const shown = "error" in given ? { error: given.error } : given;
  const files = extras.attachments ?? [];
  const fields = { toolCall: { ...toolCall }, params, tool, approval, attachments: clone(files), ...shown };
  const before = textOf(shown);
  const left = await phase.hook("toolCall", fields, (returned, payload) => {
    payload.attachments = returned.attachments ?? payload.attachments;
    if (returned.error !== undefined) Object.assign(payload, { result: undefined, error: returned.error });
    else if ("result" in returned) Object.assign(payload, { result: returned.result, error: undefined });
  });
  const kept = files.filter((file) => left.attachments.some(({ url }) => url === file.url));
  extras.attachments = kept.length > 0 ? kept : undefined;
  if (textOf(left) !== before) extras.revised = true;
  return "error" in given && left.error !== undefined ? { ...given, error: `${left.error}` } : outcomeOf(left);
}

export function resultOfCall(
  { toolCall, tool, params, extras: { refusals = "", ...extras } }: Call,
  outcome: Outcome,
  { limits, previews }: Definition,
  isNested = false,
): Desc<"PostToolCall"> {
  if ("error" in outcome)
    return errorResult(toolCall, { ...outcome, error: cutWithMark(outcome.error, limits.maxRenderedChars) });
  try {
    const { result } = outcome;
    const json = toJsonText(result);
    const text = typeof result === "string" ? result : json;
    // The model reads no nested result, so its text is stored only where `render` makes that differ from the value.
    const shown = tool?.render ? `${tool.render(result, params)}` : isNested ? "" : text;
    const whole = shown + refusals;
    const kept = isNested ? undefined : keptMarkOf(tool, params);
    const preview = isNested || kept ? undefined : previews.ofResult?.(shown, toolCall, shown === result);
    const rendered = cutWithMark(preview === undefined ? whole : preview + refusals, limits.maxRenderedChars);
    const uncut = rendered !== whole && tool?.render ? cutToBytes(whole, limits.maxToolResultBytes) : undefined;
    const fitting = cutToBytes(text, limits.maxToolResultBytes).length;
    const stored =
      fitting < text.length
        ? { result: cutWithMark(text, fitting), cut: true }
        : { result: typeof result === "string" ? result : parseBounded(json) };
    const hasRender = isNested && tool?.render ? true : undefined;
    const marks = { kept, hasRender, previewed: preview !== undefined || undefined };
    return { type: "PostToolCall", toolCall, ...stored, rendered, uncut, ...marks, ...extras };
  } catch (error) {
    // Saying that it failed would invite the model to repeat a side effect.
    const message = "The tool ran, but its result could not be turned into text.";
    return errorResult(toolCall, { code: "outcome_unknown", error: message, cause: describeCause(error) });
  }
}

function textOf({ result, error }: { result?: unknown; error?: string }): string | undefined {
  try {
    return toJsonText([result, error]);
  } catch {
    return undefined;
  }
}
