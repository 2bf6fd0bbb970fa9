import * as fc from "fast-check";
import { strToU8, zlibSync } from "fflate";
import { expect, test } from "vitest";
import { Conversion } from "../../src/documents/conversion.ts";
import { DocumentError, isDocumentType, readDocument } from "../../src/documents/index.ts";
import { sized } from "../support/long.ts";
import { docx, orders, paragraph, pdf, rows, textOf, xlsx, zip } from "./files.ts";

const MB = 1024 * 1024;

function compoundFile(entry: string) {
  const bytes = Buffer.alloc(2048);
  bytes.write("d0cf11e0a1b11ae1", "hex");
  bytes.write(entry, 1152, "utf16le");
  return bytes;
}

/** A workbook whose zip directory gives the wrong size for its sheet. */
function declaring(size: number) {
  const bytes = Buffer.from(xlsx({ A: rows(["x".repeat(1000)]) }));
  bytes.writeUInt32LE(size, bytes.lastIndexOf("xl/sheet0.xml") - 22);
  return bytes;
}

const spaces = () => zlibSync(new Uint8Array(25 * MB).fill(32), { level: 1 });
const ENTITIES = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><sst><si><t>&b;</t></si></sst>';
const PASSWORD = `/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<${"ab".repeat(32)}>/U<${"cd".repeat(32)}>>>/ID[<01><01>]`;

test.each([
  ["an empty file", "broken", "empty", () => new Uint8Array()],
  ["a web page", "broken", "not what its name says", () => strToU8("<html>")],
  ["half a workbook", "broken", "damaged", () => orders(10).subarray(0, 900)],
  ["half a PDF", "broken", "damaged", () => pdf(["Hi"]).subarray(0, 60)],
  ["unfinished XML", "broken", "damaged", () => xlsx({ A: "" }, { parts: { "xl/sheet0.xml": "<worksheet><row>" } })],
  ["a text that is missing", "broken", "damaged", () => xlsx({ A: '<row><c t="s"><v>4</v></c></row>' })],
  ["a zip of other files", "unsupported", ".docx", () => zip({ "a.txt": "Hi" })],
  ["an .xls", "old_format", "Save it as", () => compoundFile("Workbook")],
  ["a locked workbook", "locked", "password", () => compoundFile("EncryptedPackage")],
  ["a locked PDF", "locked", "password", () => pdf(["Hi"], { trailer: PASSWORD })],
  ["a scan", "no_text", "scan", () => pdf(["", ""])],
  ["a part of 3 GB", "too_large", "200 MB", () => declaring(3e9)],
  ["a part that packs too well", "too_large", "300 times", () => declaring(100 * MB)],
  ["a part that is larger than it says", "broken", "damaged", () => declaring(100)],
  [
    "a value at XFD1048576",
    "too_large",
    "cells",
    () => xlsx({ A: '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>' }),
  ],
  ["a column past the last", "broken", "damaged", () => xlsx({ A: '<row><c r="ZZZZZZ1"><v>1</v></c></row>' })],
  ["deep nesting", "too_large", "nested", () => docx("<w:tbl>".repeat(100_000))],
  ["entities", "broken", "entities", () => xlsx({ A: "" }, { parts: { "xl/sharedStrings.xml": ENTITIES } })],
  ["an endless paragraph", "too_large", "paragraph", () => docx(paragraph("x".repeat(2e6)))],
  [
    "a long text in every cell",
    "too_large",
    "row",
    () =>
      xlsx(
        { A: `<row>${'<c t="s"><v>0</v></c>'.repeat(16_000)}</row>` },
        { strings: [`<t>${"x".repeat(32_000)}</t>`] },
      ),
  ],
  [
    "an endless page",
    "too_large",
    "page",
    () => pdf([zlibSync(strToU8(`BT /F 1 Tf ${`1 0 0 1 9 9 Tm (${"word ".repeat(40)})Tj `.repeat(8_000)}`))]),
  ],
  ["a PDF stream that unpacks too far", "too_large", "24 MB", () => pdf([spaces()])],
  [
    "the same, packed twice",
    "too_large",
    "24 MB",
    () => pdf([zlibSync(spaces())], { filter: "[/FlateDecode/FlateDecode]" }),
  ],
])("%s is refused as %s", async (_, code, words, make) => {
  const refusal = { name: "DocumentError", code, message: expect.stringContaining(words) };
  await expect(textOf(make(), "application/pdf")).rejects.toMatchObject(refusal);
});

test("a workbook with one changed byte is refused, or reads as before", async () => {
  const bytes = orders(20);
  const text = await textOf(bytes);
  const property = fc.asyncProperty(fc.nat(bytes.length - 1), fc.nat(255), async (at, value) => {
    const result = await textOf(bytes.with(at, value)).catch((error) => error);
    if (!(result instanceof DocumentError)) expect(result).toBe(text);
  });
  await fc.assert(property, { seed: 1, numRuns: sized(40, 300) });
});

test("a signal stops a conversion with the signal's reason", async () => {
  const controller = new AbortController();
  const pieces = readDocument({ mediaType: "", bytes: orders(5_000) }, { signal: controller.signal });
  await pieces.next();
  controller.abort("cancelled");
  await expect(Array.fromAsync(pieces)).rejects.toBe("cancelled");
});

test("a conversion waits for memory that another holds", async () => {
  const [first, second] = [new Conversion(), new Conversion()];
  await first.reserve(30 * MB);
  const waiting = second.reserve(30 * MB).then(() => "reserved");
  expect(await Promise.race([waiting, first.pace().then(() => "waiting")])).toBe("waiting");
  first.end();
  expect(await waiting).toBe("reserved");
  second.end();
});

test("the types of documents are told from others", () => {
  const types = ["application/pdf", "application/vnd.ms-excel.sheet.macroEnabled.12", "application/zip", "text/csv"];
  expect(types.map(isDocumentType)).toEqual([true, true, false, false]);
  // The user is told what to save such a file as.
  expect(isDocumentType("application/vnd.oasis.opendocument.text")).toBe(true);
});
