import Papa from "papaparse";
import { delimiterOf } from "./records.ts";
import { WORKBOOK_MARK } from "./workbook-text.ts";

const SAMPLE_RECORDS = 100;
const MIN_RECORDS = 5;
/** The rest may be titles, notes and totals. */
const MIN_SHARE_OF_ONE_WIDTH = 0.9;
/** Sentences often have the same number of commas too, but they have more words between those than cells do. */
const MAX_WORDS_IN_SHORTEST_CELL = 2;

/** Whether the start of a text, whose name and type say nothing, is a table and not prose. */
export function looksLikeTable(start: string): boolean {
  if (start.startsWith(WORKBOOK_MARK)) return true;
  const text = start.replace(/\r\n?/g, "\n");
  const delimiter = delimiterOf(text);
  const { data } = Papa.parse<string[]>(text, {
    delimiter,
    newline: "\n",
    preview: SAMPLE_RECORDS,
    skipEmptyLines: true,
  });
  // The last record may be cut off.
  const records = data.slice(0, -1);
  const width = records[records.length >> 1]?.length ?? 0;
  const isShort = (cell: string): boolean => cell.trim().split(/\s+/).length <= MAX_WORDS_IN_SHORTEST_CELL;
  const isProse = (cells: string[]): boolean => delimiter === "," && cells.slice(1).every((cell) => / \S/y.test(cell));
  const rows = records.filter((cells) => cells.length === width && cells.some(isShort) && !isProse(cells));
  return width > 1 && rows.length >= Math.max(MIN_RECORDS, records.length * MIN_SHARE_OF_ONE_WIDTH);
}
