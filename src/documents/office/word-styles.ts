// What makes a Word paragraph a heading or a list item: its style, and the document's numbering.
import { checkLimit } from "../limits.ts";
import { levelOf } from "./markdown.ts";
import { type Attributes, prefixed, readXml } from "./xml.ts";

export interface ParagraphFormat {
  /** The style that this paragraph or style is based on. */
  style?: string;
  /** From 0 for the top heading. 9 is body text. */
  outlineLevel?: number;
  listId?: string;
  listLevel?: number;
}

interface Level {
  format: string;
  /** Such as "%1.%2)". */
  template: string;
  start: number;
}

/** The earlier formats that tracked changes keep. */
export const OLD_FORMATS = ["pPrChange", "rPrChange", "tblGridChange", "tcPrChange", "trPrChange"];
const MAX_STYLE_DEPTH = 20;
const MAX_TEMPLATE_CHARS = 100;

/** Takes what an element says about a paragraph's format. Styles and paragraphs use the same elements. */
export function readFormat(format: ParagraphFormat, name: string, attributes: Attributes): void {
  if (name === "pStyle" || name === "basedOn") format.style = prefixed(attributes, "val");
  else if (name === "outlineLvl") format.outlineLevel = Number(prefixed(attributes, "val"));
  else if (name === "numId") format.listId = prefixed(attributes, "val");
  else if (name === "ilvl") format.listLevel = levelOf(prefixed(attributes, "val"));
}

export class Styles {
  readonly #formats = new Map<string | undefined, ParagraphFormat>();

  async load(source: AsyncIterable<string>): Promise<void> {
    let format: ParagraphFormat = {};
    await readXml(source, {
      skip: new Set(OLD_FORMATS),
      open: (name, attributes) => {
        if (name === "style") {
          format = {};
          checkLimit("listEntries", this.#formats.set(prefixed(attributes, "styleId") ?? "", format).size);
        } else if (name === "name") {
          // A built-in style has its English name in every language's edition, while its id is translated.
          const [isHeading, level = "1"] = /^(?:heading (\d)|title)$/i.exec(prefixed(attributes, "val") ?? "") ?? [];
          if (isHeading) format.outlineLevel = Number(level) - 1;
        } else readFormat(format, name, attributes);
      },
    });
  }

  /** `own`, with what it inherits. */
  resolve(own: ParagraphFormat): ParagraphFormat {
    let format = own;
    let base = this.#formats.get(own.style);
    for (let depth = 0; base && depth < MAX_STYLE_DEPTH; depth++) {
      format = { ...base, ...format };
      base = this.#formats.get(base.style);
    }
    return format;
  }
}

/** Word stores no item's number. They are counted here, because a text refers to them, as in "see 4.2(a)". */
export class Numbering {
  readonly #definitions = new Map<string, { levels: Level[]; counts: number[] }>();
  readonly #lists = new Map<
    string | undefined,
    { definition: string; levels: Level[]; restarts: Map<number, number> }
  >();

  async load(source: AsyncIterable<string>): Promise<void> {
    let levels: Level[] = [];
    let list = { definition: "", levels, restarts: new Map<number, number>() };
    let level: Level | undefined;
    let index = 0;
    let count = 0;
    await readXml(source, {
      skip: new Set(["Choice"]),
      open: (name, attributes) => {
        const value = prefixed(attributes, "val") ?? "";
        if (name === "abstractNum" || name === "num" || name === "lvl") checkLimit("listEntries", ++count);
        if (name === "abstractNum") {
          levels = [];
          this.#definitions.set(prefixed(attributes, "abstractNumId") ?? "", { levels, counts: [] });
        } else if (name === "num") {
          levels = [];
          list = { definition: "", levels, restarts: new Map() };
          this.#lists.set(prefixed(attributes, "numId") ?? "", list);
        } else if (name === "abstractNumId") list.definition = value;
        else if (name === "lvlOverride") index = levelOf(prefixed(attributes, "ilvl"));
        else if (name === "startOverride") list.restarts.set(index, Number(value) || 0);
        else if (name === "lvl") {
          level = { format: "decimal", template: "", start: 0 };
          levels[levelOf(prefixed(attributes, "ilvl"))] = level;
        } else if (level && name === "start") level.start = Number(value) || 0;
        else if (level && name === "numFmt") level.format = value;
        else if (level && name === "lvlText") level.template = value.slice(0, MAX_TEMPLATE_CHARS);
      },
    });
  }

  /** Counts a paragraph, and gives its label: "-" for a bullet, and "" if the paragraph is not an item. */
  nextLabel({ listId, listLevel = 0 }: ParagraphFormat): string {
    const list = this.#lists.get(listId);
    const definition = list && this.#definitions.get(list.definition);
    if (!list || !definition) return "";
    const levelAt = (index: number): Level | undefined => list.levels[index] ?? definition.levels[index];
    const level = levelAt(listLevel);
    if (!level) return "-";
    // Lists of one definition continue each other's numbers, unless a list asks for a restart.
    const { counts } = definition;
    counts[listLevel] = list.restarts.get(listLevel) ?? (counts[listLevel] ?? level.start - 1) + 1;
    list.restarts.delete(listLevel);
    counts.length = listLevel + 1;
    if (level.format === "bullet") return "-";
    const fill = (_: string, digit: string): string => {
      const index = Number(digit) - 1;
      counts[index] ??= levelAt(index)?.start ?? 1;
      return numeral(counts[index], levelAt(index)?.format);
    };
    return level.template.replace(/%([1-9])/g, fill).trim();
  }
}

const ROMAN = Object.entries({
  M: 1000,
  CM: 900,
  D: 500,
  CD: 400,
  C: 100,
  XC: 90,
  L: 50,
  XL: 40,
  X: 10,
  IX: 9,
  V: 5,
  IV: 4,
  I: 1,
});

function numeral(count: number, format = "decimal"): string {
  if (format === "none") return "";
  if (format === "decimalZero") return String(count).padStart(2, "0");
  if (count < 1 || count >= 4000 || !/^(lower|upper)(Letter|Roman)$/.test(format)) return String(count);
  let text = "";
  if (format.endsWith("Letter")) text = String.fromCharCode(65 + ((count - 1) % 26)).repeat(Math.ceil(count / 26));
  else {
    let rest = count;
    for (const [letters, value] of ROMAN) for (; rest >= value; rest -= value) text += letters;
  }
  return format.startsWith("lower") ? text.toLowerCase() : text;
}
