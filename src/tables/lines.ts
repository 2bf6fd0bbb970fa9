import { describeCount } from "../common/amounts.ts";
import { TableError } from "./error.ts";
import { blocksOf, MAX_ROW_CHARS } from "./records.ts";

/** The lines of a text, without their line breaks. A line break at the very end starts no further line. */
export async function* linesOf(text: AsyncIterable<string> | Iterable<string>): AsyncGenerator<string, void> {
  let unfinished = "";
  for await (const block of blocksOf(text)) {
    const lines = block.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) yield line;
    if (unfinished.length > MAX_ROW_CHARS)
      throw new TableError(`A line is longer than ${describeCount(MAX_ROW_CHARS)} characters.`);
  }
  if (unfinished !== "") yield unfinished;
}
