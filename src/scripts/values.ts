// What a script gets of a tool call's outcome. A script can show the model all that it gets, so it gets no more than the
// model could read: of a tool that has `render`, the rendered text.

import { isRecord, type Json, parseJson, toJsonText } from "../common/json.ts";
import type { Desc } from "../kernel/events/schema.ts";
import { HostError } from "./sandbox/index.ts";

type Outcome = Pick<Desc<"PostToolCall">, "result" | "error" | "code" | "cut">;

/** The object or array that `text` is the JSON of, or else the text. */
export function parseData(text: string): unknown {
  return (/^\s*[[{]/.test(text) && parseJson(text)) || text;
}

/** The call's result. `render` gives the whole text that the model reads for it, if that may differ from the result. */
export function scriptValueOf({ result = null, error, code = "failed", cut }: Outcome, render?: () => string): unknown {
  if (error !== undefined) throw new HostError(code, error);
  if (cut) {
    const message = "The tool ran, but its result was too large to keep whole (maxToolResultBytes). Ask it for less.";
    throw new HostError("too_large", message);
  }
  const rendered = render?.();
  if (rendered === undefined || rendered === (typeof result === "string" ? result : toJsonText(result))) return result;
  return shownStructuredContent(result, rendered) ?? parseData(rendered);
}

/**
 * The `structuredContent` of a result in MCP's form, provided that the rendered text shows all of it. Many servers send a
 * sentence beside their data, and the two together are not JSON.
 */
function shownStructuredContent(result: Json, rendered: string): Json | undefined {
  if (!isRecord(result) || !Array.isArray(result.content) || result.structuredContent === undefined) return undefined;
  const json = toJsonText(result.structuredContent);
  // The server may have repeated the data as text, with spacing and escapes of its own.
  const showsIt = (block: Json): boolean =>
    isRecord(block) &&
    typeof block.text === "string" &&
    rendered.includes(block.text) &&
    JSON.stringify(parseJson(block.text)) === json;
  return rendered.includes(json) || result.content.some(showsIt) ? result.structuredContent : undefined;
}
