// Parses a message for the demo model. A rule must match a whole clause, so that no answer is based on a fragment.
import { notesScript, summaryScript } from "./scripts.ts";

export interface DemoCall {
  name: string;
  input: Record<string, unknown>;
}

/** A tool call to make, or text to reply with. */
export type Intent = DemoCall | string;

const MAX_COUNT = 2_000;
const MAX_READ_CHARS = 1_000;
const UNITS: [name: RegExp, seconds: number][] = [
  [/^(s|secs?|seconds?)$/i, 1],
  [/^(m|mins?|minutes?)$/i, 60],
  [/^(h|hrs?|hours?)$/i, 3_600],
  [/^(d|days?)$/i, 86_400],
  [/^weeks?$/i, 604_800],
];

/** Removes thousands separators. "1,250" has one, but "1,25" and "0,250" do not. */
function withoutGrouping(text: string): string {
  return text.replace(/(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?![\d,])/g, (number) => number.replaceAll(",", ""));
}

function secondsOf(amount = "", unit = ""): number | undefined {
  const seconds = UNITS.find(([name]) => name.test(unit))?.[1] ?? Number.NaN;
  return Number(withoutGrouping(amount)) * seconds || undefined;
}

function sum(written = ""): DemoCall | undefined {
  const expression = withoutGrouping(written)
    .replace(/×|(?<=[\d)] )x(?= )/g, "*")
    .replaceAll("÷", "/")
    .replaceAll("−", "-");
  const isSum = /^[\d.()\s+*/%^-]+$/.test(expression) && /[\d)]\s*[-+*/%^]/.test(expression);
  const isDate = /^\d{4}-\d\d-\d\d$/.test(expression);
  return isSum && !isDate ? { name: "calculate", input: { expression } } : undefined;
}

const script = (code: string): DemoCall => ({ name: "run_script", input: { code } });

/** Matches the words for an uploaded table, such as "this file". */
const FILE = /(?:it|this|(?:(?:the|this|my) )?(?:attached |uploaded )?(?:csv file|csv|file|table|spreadsheet|data))/
  .source;
const OF_FILE = `(?: (?:of|in|from) ${FILE})?`;

const RULES: [clause: RegExp, intent: (...groups: (string | undefined)[]) => Intent | undefined][] = [
  [
    /^remind me in ([\d.,]+) ?([a-z]+) (?:to|that|about) (.+)$/is,
    (amount, unit, text) => {
      const inSeconds = secondsOf(amount, unit);
      return inSeconds ? { name: "set_reminder", input: { text, inSeconds } } : undefined;
    },
  ],
  [
    /^(?:start|set) a timer (?:for|of) ([\d.,]+) ?([a-z]+)$/i,
    (amount, unit) => {
      const seconds = secondsOf(amount, unit);
      return seconds ? { name: "start_timer", input: { seconds } } : undefined;
    },
  ],
  [/^(?:help me (?:to )?)?set a reminder$/i, () => ({ name: "plan_reminder", input: {} })],
  [
    /^save the notes (.+) in a script,? (?:and )?then delete (?:each one|each|them)$/i,
    (list = "") => script(notesScript([...new Set(list.split(/,? and |, ?/))])),
  ],
  [/^summari[sz]e a sample csv(?: file)?$/i, () => script(summaryScript({ isSample: true }))],
  [
    new RegExp(
      `^(?:(?:summari[sz]e|analy[sz]e|sum(?: up)?|total|add up)(?: ${FILE})?|(?:give me a |what(?: is|['’]s) the )?(?:summary|sum|total)${OF_FILE})$`,
      "i",
    ),
    () => script(summaryScript({})),
  ],
  [
    new RegExp(
      `^(?:what(?: is|['’]s) the )?(?:sum|total|add up)(?: of| up)? (?:the )?(?:column )?["“']?(.*?\\p{L}.*?)["”']?(?: column)?${OF_FILE}$`,
      "iu",
    ),
    (column) => script(summaryScript({ column })),
  ],
  [/^ask (?:the|a|your) helper[:,]? (?:to )?(.+)$/is, (task) => ({ name: "ask_helper", input: { task } })],
  [/^(?:remember|note):? (?:that )?(.+)$/is, (text) => ({ name: "save_note", input: { text } })],
  [/^(?:clear|delete|forget) (?:all )?(?:my |the )?notes$/i, () => ({ name: "clear_notes", input: {} })],
  [
    /^(?:what (?:time|day|date) is it|what(?: is|['’]s) the (?:time|date))(?: now| today)?(?: in ([\w/+-]+))?$/i,
    (timeZone) => ({ name: "current_time", input: { timeZone } }),
  ],
  [
    /^count (?:up )?to ([\d,]+)$/i,
    (written = "") => {
      const length = Number(withoutGrouping(written));
      if (length > MAX_COUNT) return `I count no further than ${MAX_COUNT}.`;
      return length > 0 ? `${Array.from({ length }, (_, n) => n + 1).join(", ")}.` : undefined;
    },
  ],
  [/^(?:what is |what['’]s |how much is |calculate |compute |work out )?(.+?)(?: ?=)?$/i, sum],
];

function intentOf(written: string): Intent | undefined {
  // After a digit, "!" would be a factorial.
  const clause = written
    .trim()
    .replace(/^(?:(?:can|could) you )?(?:please,? )?/i, "")
    .replace(/\s*(?:[.?]|(?<![\d)])!)$/, "");
  for (const [pattern, intent] of RULES) {
    const match = pattern.exec(clause);
    if (match) return intent(...match.slice(1));
  }
  return undefined;
}

/**
 * Returns one intent for each clause, or `undefined` if any part of the text matches no rule. The text is split only
 * where both sides match rules.
 */
export function understand(text: string): Intent[] | undefined {
  if (text.length > MAX_READ_CHARS) return undefined;
  const breaks = Array.from(text.matchAll(/[?;\n]+|,? and |\. /g), ({ index, 0: mark }) => ({
    from: index,
    to: index + mark.length,
  }));
  /** The intents of the rest of the text, by start offset. The later offsets are computed first. */
  const intentsFrom = new Map<number, Intent[]>();
  for (const start of [0, ...breaks.map(({ to }) => to)].reverse()) {
    const next = breaks.find(({ from, to }) => intentsFrom.has(to) && intentOf(text.slice(start, from)));
    const first = intentOf(text.slice(start, next?.from));
    const rest = next && intentsFrom.get(next.to);
    if (first) intentsFrom.set(start, [first, ...(rest ?? [])]);
  }
  return intentsFrom.get(0);
}
