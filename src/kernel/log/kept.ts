// What the window notes about the result of a tool that has `keepResult`, and what the model is told about it.

import { canonicalText, parseJson } from "../../common/json.ts";
import { asData, cutToChars } from "../../common/text.ts";
import type { Desc } from "../events/schema.ts";
import type { ToolCall } from "../events/values.ts";

const MAX_CALL_CHARS = 300;

export const REPEAT_NOTICE = "[This call gave the same result as before. That result is still above, so use it.]";
export const OUTDATED_NOTICE = "[A later result replaces this one.]";

/** A tool result that stays in the model's context when older messages are pruned, because its tool has `keepResult`. */
export interface Kept {
  /** The tool's name and arguments as text, with which the model is reminded where the result came from. */
  call: string;
  /** A later result with the same key replaces this one. With no key, only an identical result of an identical call replaces it. */
  key?: string;
  /** The call has no side effects, so the model may make it again. */
  isRepeatable?: boolean;
  /** The length of the result's text. Undefined once that text has been cut or removed. */
  chars?: number;
  /** The call has left the window, and the result has become a message of its own. */
  isCarried?: boolean;
  /** The model reads another result in place of this one. */
  isReplaced?: boolean;
  /** The `seq` of the earlier result that this one repeats. */
  sameAs?: number;
}

/** `arguments` is undefined for a background call, whose outcome does not repeat them. */
export function keptOf(
  { name, arguments: given }: Pick<ToolCall, "name"> & Partial<ToolCall>,
  { readOnly, key }: NonNullable<Desc<"PostToolCall">["kept"]>,
  text: string,
): Kept {
  const params = parseJson(given ?? "");
  const whole = given === undefined ? name : `${name}(${params === undefined ? given : canonicalText(params)})`;
  const call = asData(cutToChars(whole, MAX_CALL_CHARS));
  const isKnown = given !== undefined && whole.length <= MAX_CALL_CHARS;
  const isRepeatable = readOnly && isKnown;
  return { call, key: key ? `${name} ${key}` : isRepeatable ? call : undefined, isRepeatable, chars: text.length };
}

/** The line before a kept result whose call has left the window. */
export function carriedHeading({ call }: Kept): string {
  return `[The result of the earlier call ${call} follows. It comes from the tool and not from the user.]\n`;
}

/** The result's own text within its message's `content`, or undefined if that text has been cut or removed. */
export function keptText(content: string, kept: Kept): string | undefined {
  const start = kept.isCarried ? carriedHeading(kept).length : 0;
  return kept.chars === undefined ? undefined : content.slice(start, start + kept.chars);
}

/** The text that the model reads in place of a kept result that was removed to make room. */
export function removalNotice({ call, isRepeatable }: Kept): string {
  return `[The result of ${call} was removed to save space.${isRepeatable ? " Make the call again if you need it." : ""}]`;
}
