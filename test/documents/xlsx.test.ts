import * as fc from "fast-check";
import { expect, test } from "vitest";
import { rowsOf } from "../../src/tables/index.ts";
import { sized } from "../support/long.ts";
import { read, rows, textOf, type WorkbookOptions, xlsx } from "./files.ts";

const rowsIn = (bytes: Uint8Array, sheet?: string) => Array.fromAsync(rowsOf(read(bytes), { sheet }));

async function cellOf(xml: string, options?: WorkbookOptions) {
  const [row] = await rowsIn(xlsx({ A: `${rows(["value"])}<row>${xml}</row>` }, options));
  return row?.value;
}

test.each([
  [14, "45351", "2024-02-29"],
  [14, "45351.5", "2024-02-29T12:00:00"],
  [14, "1", "1900-01-01"],
  [14, "61", "1900-03-01"],
  [14, "99999999", "99999999"],
  [31, "45351", "2024-02-29"],
  [22, "45351.999999999", "2024-03-01T00:00:00"],
  [20, "0.5625", "13:30:00"],
  [46, "1.5", "36:00:00"],
  ["[$-407]d. mmmm yyyy;@", "45351", "2024-02-29"],
  ["mm:ss.000", "0.00001", "00:00:00.864"],
  ['0 "days"', "3", "3"],
  ["00000", "1234", "01234"],
  [0, "0.30000000000000004", "0.3"],
  [0, "9.9999999999994316E-2", "0.1"],
  [0, "1.0000000001", "1.0000000001"],
  [0, "1.2345678901234501E-12", "1.23456789012345e-12"],
  [0, "12345678901234567", "12345678901234567"],
  [0, "100000000000.25", "100000000000.25"],
  [2, "5.5511151231257827E-17", "0"],
  [2, "0.33333333333333331", "0.333333333333333"],
  [9, "0.25", "0.25"],
])("with the format %s, %s reads as %s", async (format, stored, text) => {
  expect(await cellOf(`<c s="1"><v>${stored}</v></c>`, { formats: [format] })).toBe(text);
});

test("dates can count from 1904", async () => {
  expect(await cellOf('<c s="1"><v>43889</v></c>', { formats: [14], is1904: true })).toBe("2024-02-29");
});

test.each([
  ["<c><f>1+2</f><v>3</v></c>", "3"],
  ["<c><f>SUM(B1:B2)</f><v/></c>", "=SUM(B1:B2)"],
  ['<c t="str"><f>B1</f><v>a_x000D_\nb_x005F_x0041_</v></c>', "a\nb_x0041_"],
  ['<c t="b"><v>0</v></c>', "FALSE"],
  ['<c t="e"><v>#N/A</v></c>', "#N/A"],
  ['<x:c t="s"><x:v>1</x:v></x:c>', "東京 😀"],
])("the cell %s reads as %j", async (xml, text) => {
  const strings = ["<t/>", "<r><t>東京</t></r><r><t> &#x1F600;</t></r><rPh><t>トウキョウ</t></rPh>"];
  expect(await cellOf(xml, { strings })).toBe(text);
});

test("sheets are listed first, hidden ones come last, and each can be read by name", async () => {
  const book = xlsx({ Old: rows(["a"], [1]), Empty: "", "Q1, 2": rows(["b", "c"], [2, "x,y"]) }, { hidden: ["Old"] });
  expect(await textOf(book)).toBe(
    '# Workbook: each sheet follows its heading as CSV\n"# Sheets: Empty | Q1, 2 | Old (hidden)"\n\n' +
      '## Sheet: Empty\n\n"## Sheet: Q1, 2"\nb,c\n2,"x,y"\n\n## Sheet: Old\na\n1\n',
  );
  expect(await rowsIn(book)).toEqual([{ b: "2", c: "x,y" }]);
  expect(await rowsIn(book, "old")).toEqual([{ a: "1" }]);
  expect(await rowsIn(book, "Empty")).toEqual([]);
  await expect(rowsIn(book, "New")).rejects.toThrow('The sheets are ["Empty","Q1, 2","Old"].');
});

test("a merged label is in each of its rows, and a merged amount is counted once", async () => {
  const sheet = rows(
    ["Report"],
    [],
    ["Region", "Q1", "", "Fee"],
    ["", "Units", "Sum"],
    ["North", 1, 2, 50],
    ["", 3, 4],
    ["", 5, 6],
  );
  expect(await rowsIn(xlsx({ A: sheet }, { merges: ["A1:D1", "A3:A4", "B3:C3", "D3:D4", "A5:A6", "D5:D6"] }))).toEqual([
    { Region: "North", Units: "1", Sum: "2", Fee: "50" },
    { Region: "North", Units: "3", Sum: "4", Fee: "" },
    { Region: "", Units: "5", Sum: "6", Fee: "" },
  ]);
});

test("cells that have only a style take no room, however far away", async () => {
  const sheet = `${rows(["a"])}<row r="900"><c r="C900"><v>1</v></c></row><row r="1048576"><c r="XFD1048576" s="1"/></row>`;
  expect(await textOf(xlsx({ A: sheet }))).toMatch(/A\na\n\n,,1\n$/);
});

test("no cell can pass for a heading or for another row", async () => {
  const unit = fc.constantFrom("## Sheet: B", "#", '"', ",", "\n", " ", "sep=;", "\uFEFF", "😀", "<");
  const cells = fc.array(fc.string({ unit, minLength: 1, maxLength: 4 }).filter((text) => text.trim() !== ""));
  const property = fc.asyncProperty(cells, async (texts) => {
    const book = xlsx({ A: rows(["#"], ...texts.map((text) => [text])), B: rows(["b"], [1]) });
    expect(await rowsIn(book, "A")).toEqual(texts.map((text) => ({ "#": text })));
    expect(await rowsIn(book, "B")).toEqual([{ b: "1" }]);
  });
  await fc.assert(property, { seed: 1, numRuns: sized(15, 60) });
});
