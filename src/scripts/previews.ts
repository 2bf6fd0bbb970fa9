// What the model reads in place of large data: its size, its shape, its start, and the way to get it in a script.

import { describeBytes, describeCount } from "../common/amounts.ts";
import { isRecord, parseJson } from "../common/json.ts";
import { cutToBytes } from "../common/text.ts";
import type { FileFacts, Previews } from "../kernel/definition/converter.ts";
import { isText } from "../models/attachments.ts";
import { looksLikeTable, type Row, rowsOf, TableError } from "../tables/index.ts";
import { sheetNamesIn } from "../tables/workbook-text.ts";
import { TOOL_NAME } from "./options.ts";
import { sampleOf, shapeOf } from "./shape.ts";
import { decodeFile } from "./text.ts";
import { parseData } from "./values.ts";

/** A preview has at most two parts of this size. Bytes bound its tokens better than characters do. */
const PART_BYTES = 1_200;
const START_CHARS = 64 * 1024;
const FIRST_ROWS = 5;
/** The model calls these tools in order to read their text itself. */
const READING_TOOLS = new Set(["read_back", "search_back", "find_tools", "load_skill"]);

function short(text: string): string {
  const start = cutToBytes(text, PART_BYTES);
  return start.length < text.length ? `${start}…` : text;
}

const firstLines = (text: string): string => short(text.split("\n", FIRST_ROWS + 1).join("\n"));

function isJsonLines(start: string): boolean {
  const lines = start.split("\n", 3);
  return lines.length === 3 && lines.slice(0, 2).every((line) => isRecord(parseJson(line)));
}

function preview(what: string, code: string, ...parts: string[]): string {
  return [`[${what}. This is only a preview. To use all of it, call ${TOOL_NAME} with: ${code}]`, ...parts].join("\n");
}

function linesPreview(name: string, size: string, start: string): string {
  const code = `for await (const line of files.lines(${name})) { JSON.parse(line) }`;
  return preview(`${size} with one JSON value on each line`, code, firstLines(start));
}

const rowsCode = (name: string): string => `for await (const row of files.rows(${name})) { … }`;

function resultPreview(text: string, toolCallId: string, isString: boolean): string | undefined {
  const [id, size] = [JSON.stringify(toolCallId), `${describeCount(text.length)} characters`];
  const value = parseData(text);
  if (typeof value !== "string") {
    const code = isString ? `JSON.parse(await results.get(${id}))` : `await results.get(${id})`;
    const sample = JSON.stringify(sampleOf(value));
    return preview(`JSON of ${size}`, code, `Shape: ${short(shapeOf([value]))}`, `Start: ${short(sample)}`);
  }
  const start = text.slice(0, START_CHARS);
  if (isJsonLines(start)) return linesPreview(id, size, start);
  return looksLikeTable(start) ? preview(`A table of ${size}`, rowsCode(id), firstLines(start)) : undefined;
}

async function filePreview({ name = "", mediaType, size }: FileFacts, start: string): Promise<string | undefined> {
  const [quoted, bytes] = [JSON.stringify(name), describeBytes(size)];
  if (isJsonLines(start)) return linesPreview(quoted, bytes, start);
  if (/\bjson\b/i.test(mediaType) || /\.json$/i.test(name))
    return preview(`JSON of ${bytes}`, `JSON.parse(await files.text(${quoted}))`, short(start));
  const isTable = /csv|tab-separated/i.test(mediaType) || /\.[ct]sv$/i.test(name) || looksLikeTable(start);
  if (!isTable) return undefined;
  const sheets = sheetNamesIn(start);
  const choice = sheets ? [`Sheets, to pass as { sheet }: ${short(sheets)}`] : [];
  return preview(`A table of ${bytes}`, rowsCode(quoted), ...choice, await firstRows(start));
}

/** The rows as a script gets them or, if the start has no whole row, its lines. */
async function firstRows(start: string): Promise<string> {
  const rows: Row[] = [];
  try {
    for await (const row of rowsOf([start])) if (rows.push(row) > FIRST_ROWS) break;
  } catch (error) {
    if (!(error instanceof TableError)) throw error;
  }
  // The last row may be cut off.
  const [first, ...more] = rows.slice(0, -1);
  if (!first) return firstLines(start);
  const cells = [first, ...more].map((row) => JSON.stringify(Object.values(row).map((cell) => sampleOf(cell))));
  return `Keys of a row: ${short(JSON.stringify(Object.keys(first)))}\nValues of the first rows:\n${short(cells.join("\n"))}`;
}

export function previewsOver(inlineChars: number): Previews {
  return {
    ofResult: (text, { id, name }, isString) =>
      text.length > inlineChars && !READING_TOOLS.has(name) ? resultPreview(text, id, isString) : undefined,
    ofText: {
      name: `preview:${inlineChars}`,
      takes: (file) => file.size > inlineChars && isText({ ...file, url: "" }),
      async convert(file, { signal }) {
        let [start, chars] = ["", 0];
        for await (const piece of decodeFile({ ...file, url: "" }, file.open, signal)) {
          if (start.length < START_CHARS) start += piece;
          chars += piece.length;
          if (chars > Math.max(inlineChars, START_CHARS)) break;
        }
        const text = chars > inlineChars && (await filePreview(file, start));
        return text ? { mediaType: "text/plain", data: new Blob([text]).stream() } : undefined;
      },
    },
  };
}
