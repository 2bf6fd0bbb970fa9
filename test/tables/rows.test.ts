import * as fc from "fast-check";
import Papa from "papaparse";
import { expect, test } from "vitest";
import { rowsOf, TableError } from "../../src/tables/index.ts";

const all = (text: string | string[], sheet?: string) => Array.fromAsync(rowsOf([text].flat(), { sheet }));
const PEOPLE = [
  { name: "Ann", city: "Köln", total: "12" },
  { name: "Bo", city: "Oslo", total: "7" },
];
const PLAIN = "name,city,total\nAnn,Köln,12\nBo,Oslo,7\n";

test.each([
  ["commas", PLAIN],
  ["no last line break", PLAIN.trim()],
  ["semicolons", PLAIN.replaceAll(",", ";")],
  ["a space after each comma", PLAIN.replaceAll(",", ", ").replace("Oslo", '"Oslo"')],
  ["groups above the header", `Person,,Figures\n${PLAIN}`],
  ["a space after each comma but before no quote", PLAIN.replaceAll(",", ", ").replace(" Oslo", '"Oslo"')],
  ["tabs", PLAIN.replaceAll(",", "\t")],
  ["bars", PLAIN.replaceAll(",", "|")],
  ["a byte order mark before a quote", `\uFEFF"name"${PLAIN.slice(4)}`],
  ["CRLF", PLAIN.replaceAll("\n", "\r\n")],
  ["CR", PLAIN.replaceAll("\n", "\r")],
  ["mixed line breaks", PLAIN.replace("\n", "\r\n")],
  ["a sep= line", `\uFEFFsep=:\r\n${PLAIN.replaceAll(",", ":")}`],
  ["a title", `Sales, by person\n\n${PLAIN.replaceAll(",", ";")}`],
  ["padded titles", `Sales,,\nMarch,,\n,,\n${PLAIN}`],
  ["labels and values above the header", `Account,12345\nPeriod,March\n${PLAIN}`],
  ["empty rows", `\n\n${PLAIN.replaceAll("\n", "\n\n,,\n \n")}`],
  ["trailing delimiters", PLAIN.replaceAll("\n", ",\n")],
  ["an empty first column", PLAIN.replace(/^(?=.)/gm, ",")],
  ["spaces around names", PLAIN.replace("city", " city ")],
])("a CSV with %s gives the same rows", async (_, text) => expect(await all(text)).toEqual(PEOPLE));

test.each([
  ["decimal commas", "a;b\n1,5;2,5\n", [{ a: "1,5", b: "2,5" }]],
  ["one column", "name\nAnn\nBo\n", [{ name: "Ann" }, { name: "Bo" }]],
  ["repeated names", "a,a,a_2,a\n1,2,3,4", [{ a: "1", a_3: "2", a_2: "3", a_4: "4" }]],
  ["a blank first name", ",a,b\nx,y,z", [{ column_1: "x", a: "y", b: "z" }]],
  ["a blank last name", "a,b,\nx,y,z", [{ a: "x", b: "y", column_3: "z" }]],
  ["a blank name of two", ",a\n0,5", [{ column_1: "0", a: "5" }]],
  ["years as names", "Sales\nregion,2023,2024\nN,1,2", [{ region: "N", 2023: "1", 2024: "2" }]],
  ["a short row", "a,b,c\n1", [{ a: "1", b: "", c: "" }]],
  ["a quote inside a value", 'a,b\n5" nail,2', [{ a: '5" nail', b: "2" }]],
  [
    "two levels of names",
    "Region,Q1,,Q2,\n,n,sum,n,sum\nN,1,2,3,4",
    [{ Region: "N", "Q1 n": "1", "Q1 sum": "2", "Q2 n": "3", "Q2 sum": "4" }],
  ],
  [
    "a blank name between others",
    "a,,c\nx,y,1\nz,w,2",
    [
      { a: "x", column_2: "y", c: "1" },
      { a: "z", column_2: "w", c: "2" },
    ],
  ],
  ["repeated names below a label", "Period,March\na,a,b\n1,2,3", [{ a: "1", a_2: "2", b: "3" }]],
  ["only a header", "a,b\n", []],
  ["nothing", "", []],
])("a CSV with %s keeps every value", async (_, text, rows) => expect(await all(text)).toEqual(rows));

test("a column named __proto__ is a column", async () => {
  expect(JSON.stringify(await all("__proto__,b\n1,2"))).toBe('[{"__proto__":"1","b":"2"}]');
});

test("values come back unchanged wherever the blocks are cut", async () => {
  const cell = fc.string({ unit: fc.constantFrom("a", '"', ",", ";", "\n", " ", "😀", "\uFEFF"), maxLength: 6 });
  const property = fc.asyncProperty(
    fc.array(fc.tuple(cell, cell), { minLength: 8 }),
    fc.nat(80),
    async (cells, shift) => {
      const data = [["x".repeat(65_520 - shift), "", "0"], ...cells.map((pair) => [...pair, "1"])];
      const text = Papa.unparse([["a", "b", "n"], ...data]);
      const rows = await all([text.slice(0, 65_536), text.slice(65_536)]);
      expect(rows.map(Object.values)).toEqual(data);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test.each(['a,b\n1,2\n"open,3\n4,5\n', 'a,b\n1,2\n"big" pie,3\n"x",5\n'])(
  "a stray quote is an error that names its row",
  async (text) => {
    await expect(all(text)).rejects.toThrow(/^Row 3 has a quote/);
  },
);

test("an endless quote is refused, and the source is closed", async () => {
  let isClosed = false;
  function* endless() {
    try {
      yield 'a,b\n"';
      for (;;) yield "x,y\n".repeat(10_000);
    } finally {
      isClosed = true;
    }
  }
  await expect(Array.fromAsync(rowsOf(endless()))).rejects.toThrow("Row 2 is longer than");
  expect(isClosed).toBe(true);
});

test("a CSV has no sheets", () => expect(all(PLAIN, "Orders")).rejects.toThrow(TableError));
