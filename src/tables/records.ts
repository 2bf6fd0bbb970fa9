// Splits a stream of CSV text into records.
import Papa from "papaparse";
import { sleep } from "../common/async.ts";
import { TableError } from "./error.ts";

/** A quote that is never closed would otherwise pull the rest of the file into memory. */
export const MAX_ROW_CHARS = 4_000_000;
const BLOCK_CHARS = 65_536;
const BLOCKS_BETWEEN_PAUSES = 8;
/** The first of two that fit equally well is chosen. A comma is last, because numbers and prose hold commas too. */
const DELIMITERS = ["\t", ";", "|", ","];
const SAMPLE_RECORDS = 100;

/** The same text in blocks of an even size, with "\n" for every line break. Other requests run between blocks. */
export async function* blocksOf(text: AsyncIterable<string> | Iterable<string>): AsyncGenerator<string, void> {
  const normalize = (block: string): string => block.replace(/\r\n?/g, "\n");
  let rest = "";
  let count = 0;
  for await (const chunk of text) {
    rest += chunk;
    while (rest.length > BLOCK_CHARS) {
      const end = rest.startsWith("\r\n", BLOCK_CHARS - 1) ? BLOCK_CHARS + 1 : BLOCK_CHARS;
      yield normalize(rest.slice(0, end));
      rest = rest.slice(end);
      if (++count % BLOCKS_BETWEEN_PAUSES === 0) await sleep(0);
    }
  }
  yield normalize(rest);
}

/** The delimiter that gives the most records one width. Papa's own guess is misled by titles and decimal commas. */
export function delimiterOf(start: string): string {
  // Papa sees a quote only directly after the delimiter, so where quotes follow a space, the space is part of it.
  const candidates = DELIMITERS.flatMap((plain) =>
    start.includes(`${plain} "`) && !start.includes(`${plain}"`) ? [`${plain} `, plain] : plain,
  );
  const scores = candidates.map((delimiter) => {
    const options = { delimiter, newline: "\n", preview: SAMPLE_RECORDS, skipEmptyLines: true } as const;
    const widths = Papa.parse<string[]>(start, options).data.map((record) => record.length);
    const split = widths.filter((width) => width > 1);
    // In a file of one column, a few values may hold any character.
    if (split.length * 3 < widths.length) return 0;
    return Math.max(0, ...split.map((width) => split.filter((other) => other === width).length));
  });
  const best = Math.max(...scores);
  return (best > 0 && candidates[scores.indexOf(best)]) || ",";
}

/** The records of `start` and of the blocks that follow it, in batches. */
export async function* recordsOf(
  start: string,
  blocks: AsyncIterable<string>,
  delimiter: string,
): AsyncGenerator<string[][]> {
  let rest = start;
  let count = 0;

  // Papa streams only from Node's streams and browsers' files. So each block is parsed as a string, and its last
  // record, which may be incomplete, is parsed again with the next block.
  function take(isEnd: boolean): string[][] {
    // Papa drops a byte order mark at the start of its input, which would shift `cursor`.
    const input = `\n${rest}`;
    const records: string[][] = [];
    let end = 0;
    Papa.parse<string[]>(input, {
      delimiter,
      newline: "\n",
      step({ data, errors, meta }) {
        if (!isEnd && meta.cursor >= input.length) return;
        if (errors.length > 0) {
          throw new TableError(
            `Row ${count + records.length} has a quote that is not closed, or text after a closing quote. ` +
              'Inside a quoted value, write each quote twice ("").',
          );
        }
        records.push(data);
        end = meta.cursor;
      },
    });
    rest = input.slice(Math.max(end, 1));
    const added = records.slice(1);
    count += added.length;
    return added;
  }

  let unfinishedChars = 0;
  for await (const block of blocks) {
    rest += block;
    // Waiting for a long record's text to double keeps the total work linear.
    if (rest.length < Math.min(unfinishedChars * 2, MAX_ROW_CHARS)) continue;
    yield take(false);
    unfinishedChars = rest.length;
    if (unfinishedChars > MAX_ROW_CHARS) {
      throw new TableError(
        `Row ${count + 1} is longer than ${MAX_ROW_CHARS} characters. It may have a quote that is not closed.`,
      );
    }
  }
  yield take(true);
}
