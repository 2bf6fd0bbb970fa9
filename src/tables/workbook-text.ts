// A workbook as text, which a model reads and `rowsOf` reads back. The whole text is CSV. A record of one field that
// starts with "#" is a note, such as a sheet's heading. A row of cells never has that form, whatever the cells hold.
import Papa from "papaparse";

/** The first line of a workbook's text. */
export const WORKBOOK_MARK = "# Workbook: each sheet follows its heading as CSV\n";
const NAMES_PREFIX = "# Sheets: ";
const SHEET_PREFIX = "## Sheet: ";

const line = (fields: string[]): string => `${Papa.unparse([fields])}\n`;

/** The names come first, because a model may be given only the start of a long text. */
export function workbookHeading(sheets: readonly { name: string; isHidden: boolean }[]): string {
  const names = sheets.map(({ name, isHidden }) => (isHidden ? `${name} (hidden)` : name));
  return WORKBOOK_MARK + line([NAMES_PREFIX + names.join(" | ")]);
}

export function sheetHeading(name: string): string {
  return `\n${line([SHEET_PREFIX + name])}`;
}

export function rowLine(cells: string[]): string {
  return line(isNote(cells) ? [...cells, ""] : cells);
}

export function isNote(record: readonly string[]): boolean {
  return record.length === 1 && record[0]?.startsWith("#") === true;
}

/** The name of the sheet that `record` starts, if the record is a sheet's heading. */
export function sheetNameOf(record: readonly string[]): string | undefined {
  return record.length === 1 && record[0]?.startsWith(SHEET_PREFIX) ? record[0].slice(SHEET_PREFIX.length) : undefined;
}

/** The list of sheets in the heading, if `start` begins a workbook's text. */
export function sheetNamesIn(start: string): string | undefined {
  if (!start.startsWith(WORKBOOK_MARK)) return undefined;
  const { data } = Papa.parse<string[]>(start, { delimiter: ",", newline: "\n", preview: 2 });
  return data[1]?.[0]?.slice(NAMES_PREFIX.length);
}
