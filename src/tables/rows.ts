import { TableError } from "./error.ts";
import { findHeader, isEmpty, type Row, rowMaker } from "./header.ts";
import { blocksOf, delimiterOf, recordsOf } from "./records.ts";
import { isNote, sheetNameOf, WORKBOOK_MARK } from "./workbook-text.ts";

export interface RowsOptions {
  /** The name of a workbook's sheet, in any letter case. Default: the first sheet that has cells. */
  sheet?: string;
}

/** The header is looked for in this many records, or in fewer if they are very long. */
const SAMPLE_RECORDS = 100;
const SAMPLE_CHARS = 1_000_000;
/** The most that Excel allows. */
const MAX_COLUMNS = 16_384;

/**
 * The rows of a CSV or TSV text, or of one sheet in the text that `readDocument` makes of a workbook. It finds the
 * delimiter and the header, and leaves out empty rows and titles above the header. Every value is a string.
 *
 * @throws {TableError} If the sheet does not exist, or a quote is not closed.
 * @example
 * let total = 0;
 * for await (const row of rowsOf(body.pipeThrough(new TextDecoderStream()), { sheet: "Orders" })) {
 *   total += Number(row.amount);
 * }
 */
export async function* rowsOf(
  text: AsyncIterable<string> | Iterable<string>,
  options: RowsOptions = {},
): AsyncGenerator<Row, void> {
  const sample: string[][] = [];
  let sampleChars = 0;
  let toRow: ((cells: string[]) => Row) | undefined;

  function rowsOfSample(): Row[] {
    const { names, end } = findHeader(sample);
    const data = sample.slice(end).filter((cells) => !isEmpty(cells));
    toRow = rowMaker(names, data);
    return data.map(toRow);
  }

  for await (const batch of tableRecords(text, options.sheet)) {
    for (const cells of batch) {
      if (cells.length > MAX_COLUMNS) throw new TableError(`A row has more than ${MAX_COLUMNS} columns.`);
      if (toRow) {
        if (!isEmpty(cells)) yield toRow(cells);
      } else if (!isEmpty(cells) || !isEmpty(sample.at(-1) ?? [])) {
        sample.push(cells);
        sampleChars += cells.join().length;
        if (sample.length >= SAMPLE_RECORDS || sampleChars >= SAMPLE_CHARS) yield* rowsOfSample();
      }
    }
  }
  if (!toRow && sample.length > 0) yield* rowsOfSample();
}

async function* tableRecords(
  text: AsyncIterable<string> | Iterable<string>,
  sheet: string | undefined,
): AsyncGenerator<string[][]> {
  const blocks = blocksOf(text);
  try {
    const start = ((await blocks.next()).value ?? "").replace(/^\uFEFF+/, "");
    if (start.startsWith(WORKBOOK_MARK)) return yield* sheetRecords(recordsOf(start, blocks, ","), sheet);
    if (sheet !== undefined)
      throw new TableError("This file is not a workbook, so it has no sheets. Leave out `sheet`.");
    const [sepLine = "", delimiter = delimiterOf(start)] = /^"?sep=(.)"?[,;\t]*\n/i.exec(start) ?? [];
    yield* recordsOf(start.slice(sepLine.length), blocks, delimiter);
  } finally {
    await blocks.return();
  }
}

/** Stops reading at the end of the sheet. */
async function* sheetRecords(
  batches: AsyncIterable<string[][]>,
  sheet: string | undefined,
): AsyncGenerator<string[][]> {
  const names: string[] = [];
  let isInside = false;
  let hasCells = false;
  for await (const batch of batches) {
    const records: string[][] = [];
    for (const record of batch) {
      const name = sheetNameOf(record);
      if (name !== undefined) {
        if (isInside && (hasCells || sheet !== undefined)) return yield records;
        names.push(name);
        isInside = sheet === undefined || name.toLowerCase() === sheet.toLowerCase();
      } else if (isInside && !isNote(record)) {
        hasCells ||= !isEmpty(record);
        records.push(record);
      }
    }
    yield records;
  }
  if (!isInside && sheet !== undefined) {
    throw new TableError(`There is no sheet named ${JSON.stringify(sheet)}. The sheets are ${JSON.stringify(names)}.`);
  }
}
