// The readers on a workerd that dies past a heap of 128 MB.

import { deflateSync } from "node:zlib";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Workerd } from "../../bench/workerd.ts";
import { longTest } from "../support/long.ts";
import { bundle } from "../support/workerd.ts";
import { ENCRYPTIONS, encrypt } from "./encryption.ts";
import { docx, orders, paragraph, pdf, pptx, shape } from "./files.ts";

const workerd = new Workerd();
beforeAll(async () => {
  await workerd.start({ code: await bundle("test/documents/worker.ts"), hasObject: false, heapMb: 128 });
});
afterAll(workerd.stop);

const post = async (path: string, body: Uint8Array | string) =>
  (await fetch(workerd.url + path, { method: "POST", body })).json();
const five = (path: string, body: Uint8Array | string) => Promise.all([1, 2, 3, 4, 5].map(() => post(path, body)));

test.each([
  ["Word documents", docx(paragraph("Grüße")), "Grüße\n"],
  ["presentations", pptx([{ shapes: shape("title", "Plan") }]), "## Slide 1: Plan\n"],
  ["PDFs", pdf(["Hello"]), "## Page 1\n\nHello\n"],
])("five %s are read at once", async (_, bytes, start) => {
  expect(await five("/", bytes)).toEqual(Array(5).fill({ start, chars: start.length }));
});

test("a scan is refused", async () => expect(await post("/", pdf([""]))).toMatchObject({ code: "no_text" }));

const [small, bomb] = [0, 25 * 1024 * 1024].map((length) =>
  deflateSync("BT /F 10 Tf 40 700 Td (Hello) Tj ET".padEnd(length)),
);

test.each(ENCRYPTIONS)("a PDF's stream is measured under %s", async (_, cipher, fileKey, trailer) => {
  const read = (content = Buffer.alloc(0)) => post("/", pdf([encrypt(content, cipher, fileKey)], { trailer }));
  expect(await read(small)).toMatchObject({ start: "## Page 1\n\nHello\n" });
  expect(await read(bomb)).toMatchObject({ code: "too_large" });
});

longTest("five workbooks are read back as rows at once", async () => {
  expect(await five("/rows", orders(10_000))).toEqual(Array(5).fill({ count: 10_000, units: 20_000 }));
});

test("a 25 MB CSV is summed", async () => {
  const csv = `note;units\r\n${`"${"a;b ".repeat(30)}\r\n";3\r\n`.repeat(200_000)}`;
  expect(await post("/csv", csv)).toEqual({ count: 200_000, units: 600_000 });
});
