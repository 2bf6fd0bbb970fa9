// Checks a reply that has no calls. Such a reply ends the turn, unless the model has to correct it.

import type { MaybePromise } from "../../common/async.ts";
import { isRecord, parseJson, toJson } from "../../common/json.ts";
import { finalText } from "../../models/reply.ts";
import { meantTool } from "../calls/tool-names.ts";
import type { Checked, CompiledSchema } from "../definition/schema.ts";
import type { TurnEnd } from "../ending.ts";
import type { Turn } from "./turn.ts";

/** Returns how the turn ends, or undefined if the model has been asked to correct its reply. */
export async function checkFinalReply(turn: Turn): Promise<TurnEnd | undefined> {
  const { output, limits } = turn.agent;
  const { state } = turn;
  const last = turn.log.state.window.entries.at(-1)?.message;
  const reply = last?.role === "assistant" ? finalText(last) : "";
  const mayRepair = state.repairs < (output ? limits.maxOutputRepairs : 1) && state.steps < (turn.maxStep ?? Infinity);
  const checked = output && (await checkOutput(turn, output, reply));
  if (checked?.ok) return { reason: "completed", output: toJson(checked.value) };
  const content =
    mayRepair &&
    (callNotice(turn, reply) ??
      (checked &&
        `Your reply does not match the schema: ${checked.problem}\nSend the corrected JSON, and nothing else.`));
  if (content) return void turn.append({ type: "Diagnostics", content, repair: true });
  if (!checked) return { reason: "completed" };
  const message = `The model's reply does not match \`output\`: ${checked.problem}`;
  return { reason: "failed", error: { code: "invalid_output", message } };
}

async function checkOutput(turn: Turn, schema: CompiledSchema, reply: string): Promise<Checked> {
  const phase = turn.phase();
  const checked = await phase.run("The schema of `output`", () => readOutput(schema, reply));
  phase.discard();
  return checked;
}

function readOutput(schema: CompiledSchema, reply: string): MaybePromise<Checked> {
  // Models that ignore a response format tend to put their JSON in a Markdown fence.
  const fence = /^```(?:json)?\s/im.exec(reply);
  const fenced = fence && reply.slice(fence.index + fence[0].length, reply.lastIndexOf("```"));
  const value = parseJson(fenced ?? reply);
  return value === undefined ? { ok: false, problem: "it is not valid JSON." } : schema.check(value);
}

/** The notice for a model whose whole reply is a call of an offered tool, written as text. */
function callNotice({ log, offered = log.state.loaded.tools }: Turn, reply: string): string | undefined {
  const written = offered.length > 0 ? writtenCallName(reply) : undefined;
  const name = written && meantTool(written, offered);
  if (!name) return undefined;
  return `You wrote a call of ${name} as text, so it was not run. To use the tool, call it through the tool interface. If the text itself was your answer, give it again.`;
}

/** An optional Markdown fence, followed by the markers that chat templates put before a call. */
const OPENING =
  /^(?:```[\w-]*\s*)?(?:(\[TOOL_CALLS\]|<\|[\w]+\|>|<(?:tool_calls?|tool_use|function_calls?|tools?)>)\s*)*/i;
/** The tags that name the tool themselves: `<function=name>`, `<invoke name="name">`, `<name>x</name>` and `<x>`. */
const NAMING_TAG =
  /^<(?:function=([\w.-]+)>|(?:invoke|function|tool_call|tool) name="([\w.-]+)"|(?:tool_)?name>([\w.-]+)<|([\w-]+)[ >])/;
const NAME_KEYS = ["name", "tool", "tool_name", "function", "action", "recipient_name"];
const ARGUMENT_KEYS = ["arguments", "parameters", "params", "args", "input", "tool_input", "action_input"];

/** The tool's name, if `reply` is nothing but a call that is written as JSON, in a fence or in tags. */
function writtenCallName(reply: string): string | undefined {
  const [opening = "", marker] = OPENING.exec(reply) ?? [];
  const rest = reply.slice(opening.length).replace(/```$/, "").trim();
  if (rest.startsWith("<")) return rest.endsWith(">") ? NAMING_TAG.exec(rest)?.slice(1).find(Boolean) : undefined;
  // After a template's marker, the first of several calls is enough, and the name may come before the JSON.
  const first = marker ? (rest.split(/<\/(?:tool|function)|<\|/)[0] ?? "") : rest;
  return nameIn(parseJson(first), marker !== undefined) ?? (marker && /^[\w.-]+/.exec(first)?.[0]);
}

/**
 * The tool's name in a JSON call. Without a marker the JSON must have arguments too, since an answer may have a `name`.
 */
function nameIn(value: unknown, isMarked: boolean, depth = 0): string | undefined {
  if (depth > 4) return undefined;
  if (Array.isArray(value)) return nameIn(value[0], isMarked, depth + 1);
  if (!isRecord(value)) return undefined;
  const name = NAME_KEYS.map((key) => value[key]).find((given) => typeof given === "string");
  if (name !== undefined && (isMarked || ARGUMENT_KEYS.some((key) => key in value))) return name;
  return nameIn(value.tool_calls ?? value.tool_call ?? value.function_call ?? value.function, isMarked, depth + 1);
}
