// What the window notes about the result of a tool that has `keepResult`.

import { canonicalText, parseJson } from "../../common/json.ts";
import { asData, cutToChars } from "../../common/text.ts";
import type { Desc } from "../events/schema.ts";
import type { ToolCall } from "../events/values.ts";

const MAX_CALL_CHARS = 300;

/** What the window knows of a kept result. */
export interface Kept {
  /** The call, as the model is reminded of it. */
  call: string;
  /** The call has no side effects and `call` is complete, so a later result of the same call replaces this one. */
  isRepeatable?: boolean;
  /** The length of the result's text, which starts the message. Undefined once that text has been cut or removed. */
  chars?: number;
  /** The call has left the window, and the result has become a message of its own. */
  isCarried?: boolean;
}

export function keptOf(
  { name, arguments: given }: Pick<ToolCall, "name" | "arguments">,
  { readOnly }: NonNullable<Desc<"PostToolCall">["kept"]>,
  text: string,
): Kept {
  const params = parseJson(given);
  const whole = `${name}(${params === undefined ? given : canonicalText(params)})`;
  const call = cutToChars(whole, MAX_CALL_CHARS);
  return { call: asData(call), isRepeatable: readOnly && call === whole, chars: text.length };
}

/** The text that takes the place of a kept result that gives way. */
export function removalNotice({ call, isRepeatable }: Kept): string {
  return `[The result of ${call} was removed to save space.${isRepeatable ? " Make the call again if you need it." : ""}]`;
}
