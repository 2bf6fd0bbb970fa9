// A merged range has its value in its first cell only.
import { checkLimit } from "../limits.ts";
import { readXml } from "./xml.ts";

/** For the first row of each range that spans rows: the range's first column, and its last row. */
export type Merges = Map<number, { column: number; lastRow: number }[]>;

const LIST_START = /<(?:[\w.-]{1,32}:)?mergeCells[\s>]/;
const OVERLAP_CHARS = 64;

/** The column of a reference such as "AB12", counted from 0. */
export function columnOf(reference: string): number {
  let column = 0;
  for (let at = 0; reference.charCodeAt(at) >= 65; at++) column = column * 26 + (reference.charCodeAt(at) & 31);
  return column - 1;
}

/** A sheet lists its ranges after its rows, so they need a pass of their own. That pass does not parse the rows. */
export async function readMerges(sheet: AsyncIterable<string>): Promise<Merges> {
  const merges: Merges = new Map();
  let count = 0;
  await readXml(fromList(sheet), {
    open(name, { ref = "" }) {
      const [, letters, first, last] = (name === "mergeCell" && /^([A-Z]+)(\d+):[A-Z]+(\d+)$/.exec(ref)) || [];
      if (!letters || first === last) return;
      checkLimit("listEntries", ++count);
      const ranges = merges.get(Number(first)) ?? [];
      ranges.push({ column: columnOf(letters), lastRow: Number(last) });
      merges.set(Number(first), ranges);
    },
  });
  return merges;
}

/** The XML from the list of ranges on. It starts with an empty element, so that a sheet with no list gives XML too. */
async function* fromList(sheet: AsyncIterable<string>): AsyncGenerator<string> {
  yield "<none/>";
  let tail: string | undefined = "";
  for await (const piece of sheet) {
    if (tail === undefined) {
      yield piece;
      continue;
    }
    const text: string = tail + piece;
    const start = text.includes("mergeCells") ? text.search(LIST_START) : -1;
    if (start >= 0) yield text.slice(start);
    tail = start >= 0 ? undefined : text.slice(-OVERLAP_CHARS);
  }
}
