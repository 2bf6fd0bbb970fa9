// However a PDF's stream is packed, a small one is read and one that unpacks too far never reaches PDF.js.
import { createHash } from "node:crypto";
import { constants, deflateSync } from "node:zlib";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { md5 } from "../../src/documents/pdf/ciphers.ts";
import { FILTERS } from "../../src/documents/pdf/filters.ts";
import { pdf, textOf } from "./files.ts";

const MB = 1024 * 1024;
const DRAW = Buffer.from("BT /F 10 Tf 40 700 Td (Hello) Tj ET ");
const TEXT = "## Page 1\n\nHello\n";
const padded = (bytes: number) => deflateSync(Buffer.concat([DRAW, Buffer.alloc(bytes, " ")]));
const [small, bomb] = [padded(0), padded(25 * MB)];
const TOO_LARGE = { code: "too_large", message: expect.stringContaining("24 MB") };

const hex = (data: Buffer) => Buffer.from(`${data.toString("hex")}>`);

function ascii85(data: Buffer) {
  let text = "";
  for (let at = 0; at < data.length; at += 4) {
    const group = data.subarray(at, at + 4);
    const word = Buffer.concat([group], 4).readUInt32BE();
    const digits = [4, 3, 2, 1, 0].map((power) => 33 + (Math.floor(word / 85 ** power) % 85));
    text += word === 0 && group.length === 4 ? "z\n" : String.fromCharCode(...digits.slice(0, group.length + 1));
  }
  return Buffer.from(`${text}~>`);
}

function runLength(data: Buffer) {
  const runs = data.toString("latin1").match(/(.)\1{0,127}/gs) ?? [];
  return Buffer.from([...runs.flatMap((run) => [(257 - run.length) % 256, run.charCodeAt(0)]), 128]);
}

function lzw(data: Buffer) {
  const table = new Map<string, number>();
  let bits = "";
  let run = "";
  const write = (code: number) => {
    bits += code.toString(2).padStart((258 + table.size).toString(2).length, "0");
  };
  for (const char of data.toString("latin1")) {
    if (run && !table.has(run + char)) {
      write(table.get(run) ?? run.charCodeAt(0));
      table.set(run + char, 258 + table.size);
      run = "";
      if (table.size === 3_800) {
        write(256);
        table.clear();
      }
    }
    run += char;
  }
  if (run) write(table.get(run) ?? run.charCodeAt(0));
  return Buffer.from((bits.match(/.{1,8}/g) ?? []).map((byte) => Number.parseInt(byte.padEnd(8, "0"), 2)));
}

const ENCODERS = [
  ["/ASCIIHexDecode", hex],
  ["/A85", ascii85],
  ["/RunLengthDecode", runLength],
  ["/LZWDecode", lzw],
] as const;

test.each(ENCODERS)("%s gives back what was encoded", async (name, encode) => {
  const noise = createHash("shake128", { outputLength: 20_000 }).update("seed").digest();
  const property = fc.asyncProperty(fc.uint8Array({ max: 2, maxLength: 600, size: "max" }), async (bytes) => {
    const chunks = FILTERS.get(name)?.([encode(Buffer.from(bytes))], { earlyChange: 1 }) ?? [];
    expect(Buffer.concat([...chunks]).equals(bytes)).toBe(true);
  });
  await fc.assert(property, { seed: 1, numRuns: 30, examples: [[noise]] });
});

test.each(ENCODERS)("a deflated stream under %s is measured", async (name, encode) => {
  const options = { filter: `[${name}/FlateDecode]` };
  expect(await textOf(pdf([encode(small)], options))).toBe(TEXT);
  await expect(textOf(pdf([encode(bomb)], options))).rejects.toMatchObject(TOO_LARGE);
});

test.each([
  ["an escaped name", { filter: "/#46lateDecode" }],
  ["a reference", { filter: " 6 0 R", more: ["[/Fl]"] }],
  ["a name far from the data", { filter: `/Fl/Note(${"x".repeat(2_000)})` }],
  ["a picture's label in a string", { filter: "/Fl/Note(/Subtype/Image)" }],
])("a stream whose filter has %s is measured", async (_, options) => {
  expect(await textOf(pdf([small], options))).toBe(TEXT);
  await expect(textOf(pdf([bomb], options))).rejects.toMatchObject(TOO_LARGE);
});

test("MD5 agrees with Node's at every length of padding", () => {
  for (let length = 0; length < 130; length++) {
    const data = Buffer.alloc(length, "abc");
    expect(Buffer.from(md5(data))).toEqual(createHash("md5").update(data).digest());
  }
});

test.each(["/Fl/Subtype/Image", "/Fl/Type/EmbeddedFile", "[/Fl/DCTDecode]"])(
  "a stream with %s is neither refused nor unpacked",
  async (filter) => {
    await expect(textOf(pdf([bomb], { filter }))).rejects.toMatchObject({ code: "no_text" });
    const picture = `<</Filter${filter}/Length ${bomb.length}>>stream\n${bomb.toString("latin1")}\nendstream`;
    expect(await textOf(pdf(["Hello"], { more: [picture] }))).toBe(TEXT);
  },
);

const objectStream = (object: string) =>
  `<</Type/ObjStm/N 1/First 4/Length ${object.length + 4}>>stream\n9 0 ${object}\nendstream`;

test("a page that lists one stream many times is refused, also from an object stream", async () => {
  const [content, list] = [padded(MB), `[${"5 0 R ".repeat(30)}]`];
  await expect(textOf(pdf([content], { page: `/Contents${list}` }))).rejects.toMatchObject(TOO_LARGE);
  await expect(textOf(pdf([content], { more: [objectStream(list)] }))).rejects.toMatchObject(TOO_LARGE);
});

const emptyBlocks = Buffer.alloc(200_000, Buffer.from([0, 0, 0, 255, 255]));

test.each([
  ["a stream inside an object stream", "broken", pdf([small], { more: [objectStream("<<>>stream\nx\nendstream")] })],
  ["a long run of empty blocks", "broken", pdf([Buffer.concat([bomb.subarray(0, 2), emptyBlocks, bomb.subarray(2)])])],
  ["objects that are never closed", "broken", pdf([small], { more: ["1 0 obj[(".repeat(2_000)] })],
  ["a filter that cannot be measured", "unsupported", pdf([small], { filter: "/BrotliDecode" })],
  ["a predictor's row of 1 GB", "too_large", pdf([small], { filter: "/Fl/DP<</Predictor 12/Columns 1000000000>>" })],
])("a PDF with %s is refused as %s", async (_, code, bytes) => {
  await expect(textOf(bytes)).rejects.toMatchObject({ code });
});

test("a stream that is never ended, or a small damaged one, does not stop a PDF from being read", async () => {
  const unended = deflateSync(Buffer.concat([DRAW, Buffer.alloc(20_000, " ")]), {
    level: 0,
    finishFlush: constants.Z_SYNC_FLUSH,
  });
  expect(await textOf(pdf([unended], { more: ["<</Filter/Fl/Length 4>>stream\n\xff\xff\xff\xff\nendstream"] }))).toBe(
    TEXT,
  );
});
