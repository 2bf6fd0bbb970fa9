// The scripts that the demo model writes, and its replies to their results.
import * as z from "zod";

const SAMPLE = `await files.write("sample.csv", "item,units,amount\\nTea,3,7.50\\nCoffee,2,6.40\\nCake,1,4.25\\n");\n`;

const SUMMARY = String.raw`const file = (await files.list()).find(({ name, mediaType }) => /\.([ct]sv|txt|xlsx)$|csv|tab-separated/i.test(mediaType + name));
if (!file) return "Attach a CSV file first, or say: Summarize a sample CSV.";

// A column has either a decimal point, as in 1,234.5, or a decimal comma, as in 1.234,5.
const FORMS = { ".": /^[-+]?(\d*|[1-9]\d{0,2}(,\d\d\d?)*,\d{3})(\.\d+)?(e[-+]?\d+)?$/i, ",": /^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[-+]?\d+)?$/i };
function toNumber(cell, mark) {
  const text = cell.normalize("NFKC").replace(/[\s'’$€£¥₹%]|USD|EUR|GBP/g, "").replace("−", "-").replace(/^\((.+)\)$|^(.+)-$/, "-$1$2");
  if (text === "" || !FORMS[mark].test(text)) return NaN;
  return Number(mark === "." ? text.replaceAll(",", "") : text.replaceAll(".", "").replace(",", "."));
}

function startColumn(name, rows) {
  const cells = rows.map((row) => row[name]).filter((cell) => cell.trim());
  const [points, commas] = [".", ","].map((mark) => cells.filter((cell) => isFinite(toNumber(cell, mark))));
  if (!isWanted(name) && Math.max(points.length, commas.length) * 2 < cells.length) return [];
  const ambiguous = points.length === commas.length ? points.find((cell) => Math.abs(toNumber(cell, ".") - toNumber(cell, ",")) > 0) : undefined;
  return { name, mark: [",", undefined, "."][Math.sign(points.length - commas.length) + 1], ambiguous, count: 0, sum: 0, min: Infinity, max: -Infinity, unread: 0 };
}

const simple = (name) => name.normalize().toLowerCase().replace(/[\s_]+/g, " ");
const isWanted = (name) => wanted && simple(name) === simple(wanted);
const summary = { file: file.name, rows: 0, totalRows: 0, names: [], columns: [] };
function add(rows) {
  if (summary.rows === 0) {
    summary.names = Object.keys(rows[0] ?? {});
    const all = summary.names.flatMap((name) => startColumn(name, rows));
    // A column that fits both marks takes the mark of the other columns.
    const marks = [...new Set(all.flatMap(({ mark }) => mark ?? []))];
    for (const column of all) if (!column.mark) Object.assign(column, marks.length === 1 ? { mark: marks[0], ambiguous: undefined } : { mark: "." });
    summary.columns = all.filter(({ name }) => !wanted || isWanted(name));
  }
  const data = rows.filter((row) => !/^\s*(grand |sub)?totals?:?\s*$/i.test(row[summary.names[0]]));
  summary.rows += data.length;
  summary.totalRows += rows.length - data.length;
  for (const column of summary.columns) {
    const values = [];
    for (const { [column.name]: cell } of data) {
      // Most cells are plain numbers, which need no regular expression.
      const plain = column.mark === "." ? +cell : !cell.includes(".") && +cell.replace(",", ".");
      const value = plain || (cell === "0" ? 0 : toNumber(cell, column.mark));
      if (isFinite(value)) values.push(value);
      else if (cell.trim() && column.unread++ === 0) column.firstUnread = cell.slice(0, 40);
    }
    column.count += values.length;
    column.sum = Math.sumPrecise([column.sum, Math.sumPrecise(values)]);
    column.min = Math.min(column.min, ...values);
    column.max = Math.max(column.max, ...values);
  }
}

// The file may not fit in memory, so its rows are added in batches.
const batch = [];
for await (const row of files.rows(file.name)) if (batch.push(row) === 2000) add(batch.splice(0));
add(batch);
const columns = summary.columns.filter(({ count }) => count > 0);
return { ...summary, names: summary.names.slice(0, 20), columns: columns.slice(0, 20), moreColumns: columns.slice(20).length };`;

/** A script that summarizes the newest table: every column of numbers, or only `column`. */
export function summaryScript({ column, isSample }: { column?: string; isSample?: boolean }): string {
  return `${isSample ? SAMPLE : ""}const wanted = ${JSON.stringify(column ?? null)};\n${SUMMARY}`;
}

/** A script that saves notes and then deletes them. The deletions start together, so they wait for approval together. */
export function notesScript(notes: string[]): string {
  return `const notes = ${JSON.stringify(notes)};
for (const text of notes) await tools.save_note({ text });
const outcomes = await Promise.allSettled(notes.map((text) => tools.delete_note({ text })));
return {
  deleted: notes.filter((_, at) => outcomes[at].status === "fulfilled"),
  kept: notes.filter((_, at) => outcomes[at].status === "rejected"),
};`;
}

const Column = z.object({
  name: z.string(),
  count: z.number(),
  sum: z.number(),
  min: z.number(),
  max: z.number(),
  unread: z.number(),
  firstUnread: z.string().default(""),
  ambiguous: z.string().optional(),
});
const Summary = z.object({
  file: z.string(),
  rows: z.number(),
  totalRows: z.number(),
  names: z.array(z.string()),
  columns: z.array(Column),
  moreColumns: z.number(),
});
const Deletions = z.object({ deleted: z.array(z.string()), kept: z.array(z.string()) });

/** Keeps a user's text from being read as Markdown. */
const escaped = (text: string): string => text.replace(/\s+/g, " ").replace(/[\\`*_[\]<>|~$&#]/g, "\\$&");
const listed = (texts: string[]): string => texts.map(escaped).join(", ") || "none";
const figure = (value: number, digits = 15): string => value.toLocaleString("en", { maximumSignificantDigits: digits });

function tableRow({ name, count, sum, min, max }: z.infer<typeof Column>): string {
  return `| ${[escaped(name), `**${figure(sum)}**`, figure(sum / count, 6), figure(min), figure(max)].join(" | ")} |`;
}

function warningsOf({ name, unread, firstUnread, ambiguous }: z.infer<typeof Column>): string[] {
  return [
    unread > 0 &&
      `I left out the cells that are not numbers, such as “${escaped(firstUnread)}”: ${figure(unread)} in all.`,
    ambiguous &&
      `“${escaped(ambiguous)}” can be read in two ways. I took a point, and not a comma, as the decimal mark.`,
  ].flatMap((warning) => (warning ? `In ${escaped(name)}, ${warning}` : []));
}

function describeSummary({ file, rows, totalRows, names, columns, moreColumns }: z.infer<typeof Summary>): string {
  const source = /\.xlsx$/i.test(file) ? `the first sheet of ${file}` : file;
  const read = `The script read ${figure(rows)} ${rows === 1 ? "row" : "rows"} of ${escaped(source)}.`;
  if (columns.length === 0) return `${read} It found no such column of numbers. The columns are: ${listed(names)}.`;
  const table = ["| Column | Sum | Mean | Least | Greatest |", "|---|--:|--:|--:|--:|", ...columns.map(tableRow)];
  return [
    read,
    table.join("\n"),
    moreColumns > 0 && `Further columns of numbers: ${moreColumns}. Ask for the sum of one by its name.`,
    totalRows > 0 && `I left out the rows that hold totals: ${figure(totalRows)} in all.`,
    ...columns.flatMap(warningsOf),
    file === "sample.csv" && "Now attach a CSV of your own, of up to 25 MB, and say `Summarize the file`.",
  ]
    .filter(Boolean)
    .join("\n\n");
}

/** The reply to the result of one of these scripts. */
export function describeScriptResult(result: string): string {
  const value: unknown = result.startsWith("{") ? JSON.parse(result) : result;
  const summary = Summary.safeParse(value).data;
  if (summary) return describeSummary(summary);
  const deletions = Deletions.safeParse(value).data;
  return deletions ? `Deleted: ${listed(deletions.deleted)}. Kept: ${listed(deletions.kept)}.` : result;
}
