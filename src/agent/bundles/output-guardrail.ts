import { TurnlogError } from "../../common/error.ts";
import { everyMatchOf } from "../../common/text.ts";
import { type Bundle, definitionOf } from "../agent.ts";

/** What `outputGuardrail` takes. */
export interface OutputGuardrailOptions {
  /** What must not be shown or stored. A string stands for itself. */
  redact: RegExp | string | readonly (RegExp | string)[];
  /** Default: `[redacted]`. */
  replacement?: string;
  /** How much of a streaming reply is held back: at least what it takes to tell a match. Default: 256, or your longest string. */
  holdBackChars?: number;
}

const HOLD_BACK_CHARS = 256;

type Range = [start: number, end: number];

/**
 * Replaces every match in a reply's text and reasoning before a client or the log gets it, however the deltas split it.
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
  const patterns = given.map((one) => everyMatchOf(one));
  const held = Math.max(
    holdBackChars ?? HOLD_BACK_CHARS,
    1,
    ...given.map((one) => (typeof one === "string" ? one.length : 0)),
  );
  const stream = (): ((piece: string, flush: boolean) => string) => redactor(patterns, replacement, held);
  return (agent) => void definitionOf(agent).filters.push({ stream, whole: (text) => stream()(text, true) });
}

function redactor(patterns: RegExp[], replacement: string, held: number): (piece: string, flush: boolean) => string {
  let text = "";
  /** No match can start before `from` any more, and all before `shown` has been given out. */
  let [from, shown] = [0, 0];
  let unseen = 0;
  return (piece, flush) => {
    text += piece;
    unseen += piece.length;
    // Looking again for every few letters would cost all that is held each time, and a match is held whole.
    if (!flush && (text.length - shown < held || unseen < (text.length - from) / 16)) return "";
    unseen = 0;
    let settled = Math.max(from, text.length - held);
    if (/[\uDC00-\uDFFF]/.test(text.charAt(settled))) settled--;
    let out = "";
    for (const [start, end] of matchesOf(patterns, text, from)) {
      // More text may yet lengthen or undo it.
      if (end >= settled) settled = Math.min(settled, start);
      if ((end >= settled && !flush) || end <= shown) continue;
      out += text.slice(shown, Math.max(shown, start)) + replacement;
      shown = end;
    }
    const until = Math.max(shown, flush ? text.length : settled);
    out += text.slice(shown, until);
    // What stays before `from` is for patterns that look behind.
    const dropped = Math.max(0, settled - held);
    [text, from, shown] = [text.slice(dropped), settled - dropped, until - dropped];
    return out;
  };
}

/** In order, with those that overlap as one. */
function matchesOf(patterns: RegExp[], text: string, from: number): Range[] {
  const ranges = patterns.flatMap((pattern) => {
    pattern.lastIndex = from;
    return [...text.matchAll(pattern)].flatMap(({ index, 0: match }): Range[] =>
      match ? [[index, index + match.length]] : [],
    );
  });
  const merged: Range[] = [];
  for (const range of ranges.sort(([a], [b]) => a - b)) {
    const last = merged.at(-1);
    if (last && range[0] < last[1]) last[1] = Math.max(last[1], range[1]);
    else merged.push(range);
  }
  return merged;
}
