import { TurnlogError } from "../../common/error.ts";
import { everyMatchOf } from "../../common/text.ts";
import type { FilterStream, TextFormat } from "../../kernel/definition/output-filter.ts";
import { type Bundle, definitionOf } from "../agent.ts";
import { JsonRedactor } from "./output-redactor/json-redactor.ts";
import { partialPattern } from "./output-redactor/partial-pattern.ts";
import { ReplyFilter } from "./output-redactor/reply-filter.ts";
import { TextRedactor } from "./output-redactor/text-redactor.ts";

/** The options of `outputGuardrail`. */
export interface OutputGuardrailOptions {
  /** The patterns whose matches must not be shown or stored. A string is matched literally. */
  redact: RegExp | string | readonly (RegExp | string)[];
  /** Default: `[redacted]`. */
  replacement?: string;
  /**
   * How far a lookbehind can see, and how much text is held back for a pattern with a backreference or the `v` flag.
   * Other patterns hold back just the text that could be the start of a match. Default: 256.
   */
  holdBackChars?: number;
}

const HOLD_BACK_CHARS = 256;

/**
 * Replaces every match in a reply's text and reasoning before a client or the log gets it, however the deltas split it.
 * For an agent with `output`, JSON values are matched as they read once parsed.
 *
 * @example
 * agent.use(outputGuardrail({ redact: /[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+/ }));
 */
export function outputGuardrail({ redact, replacement = "[redacted]", holdBackChars }: OutputGuardrailOptions): Bundle {
  const given = [redact].flat();
  if (!given.every((one) => typeof one === "string" || one?.source) || !Number.isFinite(holdBackChars ?? 0))
    throw new TurnlogError(
      "misconfigured",
      "outputGuardrail needs patterns or strings as `redact`, and a number as `holdBackChars`.",
    );
  const contextChars = Math.max(Math.ceil(holdBackChars ?? HOLD_BACK_CHARS), 1);
  const patterns = given.map((one) => {
    const exact = everyMatchOf(one);
    return { exact, partial: partialPattern(exact, contextChars) };
  });
  const rules = { patterns, replacement, contextChars };
  const redactor = (format: TextFormat): FilterStream =>
    format === "json" ? new JsonRedactor(rules) : new TextRedactor(rules);
  return (agent) => {
    const definition = definitionOf(agent);
    definition.setOutputFilter(new ReplyFilter(redactor, definition.outputFilter));
  };
}
