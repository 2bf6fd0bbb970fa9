// One worksheet's rows, as lines of CSV.
import { rowLine } from "../../tables/workbook-text.ts";
import { broken } from "../error.ts";
import { checkLimit } from "../limits.ts";
import { columnOf, type Merges, readMerges } from "./merges.ts";
import { GENERAL, type NumberFormat } from "./numbers.ts";
import type { OfficePackage } from "./package.ts";
import { cellText, PHONETIC, type SharedStrings } from "./shared-strings.ts";
import { isTrue, parseXml, type XmlHandler } from "./xml.ts";

interface Workbook {
  strings: SharedStrings;
  formats: NumberFormat[];
}

interface StoredCell {
  column: number;
  type: string;
  style: number;
  value: string;
  formula: string | undefined;
}

interface StoredRow {
  number: number;
  cells: StoredCell[];
}

/** The most that the format allows. */
const MAX_COLUMNS = 16_384;
const PIECE_CHARS = 16_384;

export async function* readSheet(file: OfficePackage, path: string, workbook: Workbook): AsyncGenerator<string> {
  const source = file.text(path);
  const toLine = lineMaker(workbook, await readMerges(file.peek(path)));
  const rows: StoredRow[] = [];
  let text = "";
  for await (const _ of parseXml(source, rowCollector(rows))) {
    // A little XML can refer to a long text many times, so the texts are looked up one row at a time.
    for (const row of rows.splice(0)) {
      text += toLine(row);
      if (text.length < PIECE_CHARS) continue;
      yield text;
      text = "";
    }
  }
  yield text;
}

/** Adds each finished row to `rows`, without the cells that have only a style. */
function rowCollector(rows: StoredRow[]): XmlHandler {
  let row: StoredRow = { number: 0, cells: [] };
  let cell: StoredCell | undefined;
  let column = -1;
  let chars = 0;
  return {
    skip: new Set([...PHONETIC, "extLst"]),
    textOf: new Set(["v", "t", "f"]),
    open(name, { r, t = "n", s }) {
      if (name === "c") {
        column = r ? columnOf(r) : column + 1;
        cell = { column, type: t, style: Number(s ?? 0), value: "", formula: undefined };
      } else if (name === "row") {
        row = { number: Number(r) || row.number + 1, cells: [] };
        column = -1;
        chars = 0;
      }
    },
    close(name, text) {
      if (name === "row") rows.push(row);
      if (!cell) return;
      chars += text.length;
      checkLimit("blockChars", chars);
      if (name === "v" || name === "t") cell.value += text;
      else if (name === "f") cell.formula = text;
      else if (name === "c") {
        if (cell.value || cell.formula !== undefined) {
          if (column < 0 || column >= MAX_COLUMNS || row.cells.push(cell) > MAX_COLUMNS) throw broken();
        }
        cell = undefined;
      }
    },
  };
}

/**
 * A label or a date that is merged over several rows is repeated in each, so that every row can be read alone. A merged
 * number is written once, so that a column's sum is the sheet's own. A run of empty rows becomes one empty line.
 */
function lineMaker(workbook: Workbook, merges: Merges): (row: StoredRow) => string {
  const repeated = new Map<number, { text: string; lastRow: number }>();
  let lastRow = 0;
  let width = 0;
  return ({ number, cells }) => {
    const texts: string[] = [];
    let chars = 0;
    const put = (column: number, text: string): void => {
      if (!text) return;
      chars += text.length;
      checkLimit("blockChars", chars);
      while (texts.length < column) texts.push("");
      texts[column] = text;
    };
    for (const cell of cells) put(cell.column, textOf(cell, workbook));
    if (texts.length === 0) return "";
    for (const [column, range] of repeated) {
      if (range.lastRow < number) repeated.delete(column);
      else if (!texts[column]) put(column, range.text);
    }
    const ranges = merges.get(number);
    const labels = ranges && new Set(cells.filter((cell) => !isAmount(cell, workbook)).map(({ column }) => column));
    for (const { column, lastRow } of ranges ?? []) {
      if (labels?.has(column)) repeated.set(column, { text: texts[column] ?? "", lastRow });
    }
    width = Math.max(width, texts.length);
    checkLimit("sheetCells", width * number);
    const gap = lastRow > 0 && number > lastRow + 1 ? "\n" : "";
    lastRow = number;
    return gap + rowLine(texts);
  };
}

function isAmount({ type, style }: StoredCell, { formats }: Workbook): boolean {
  return type === "n" && !formats[style]?.isDate;
}

function textOf({ type, style, value, formula }: StoredCell, { strings, formats }: Workbook): string {
  // A program that writes a workbook often leaves its formulas to be calculated when the file is first opened.
  if (value === "") return type === "str" ? "" : `=${cellText(formula || "(formula not calculated)")}`;
  if (type === "s") return strings.get(Number(value));
  if (type === "b") return isTrue(value) ? "TRUE" : "FALSE";
  return type === "n" ? (formats[style] ?? GENERAL).write(value) : cellText(value);
}
