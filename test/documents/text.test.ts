// Word documents, slides and PDFs.
import { expect, test } from "vitest";
import { docx, paragraph, pdf, pptx, shape, textOf } from "./files.ts";

const run = (text: string, format = "") => `<w:r><w:rPr>${format}</w:rPr><w:t>${text}</w:t></w:r>`;
const item = (text: string, list: number, level = 0) =>
  paragraph(text, `<w:numPr><w:ilvl w:val="${level}"/><w:numId w:val="${list}"/></w:numPr>`);
const level = (index: number, format: string, template: string) =>
  `<w:lvl w:ilvl="${index}"><w:start w:val="1"/><w:numFmt w:val="${format}"/><w:lvlText w:val="${template}"/></w:lvl>`;

test("headings are found by a style's name, in any language, and through the style that it is based on", async () => {
  const styles =
    '<w:style w:styleId="berschrift2"><w:name w:val="heading 2"/></w:style>' +
    '<w:style w:styleId="Own"><w:basedOn w:val="berschrift2"/></w:style>' +
    '<w:style w:styleId="Loop"><w:basedOn w:val="Loop"/></w:style>';
  const body = ["berschrift2", "Own", "Loop"].map((id) => paragraph(id, `<w:pStyle w:val="${id}"/>`)).join("");
  expect(await textOf(docx(body, { styles }))).toBe("## berschrift2\n\n## Own\n\nLoop\n");
});

test("list items have the numbers that Word shows", async () => {
  const numbering =
    `<w:abstractNum w:abstractNumId="0">${level(0, "decimal", "%1.")}${level(1, "lowerRoman", "%1(%2)")}${level(2, "bullet", "o")}</w:abstractNum>` +
    '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>' +
    '<w:num w:numId="2"><w:abstractNumId w:val="0"/><w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride></w:num>';
  const body = [
    item("a", 1),
    item("b", 1, 1),
    item("c", 1, 1),
    item("d", 1, 2),
    item("e", 1),
    item("f", 1, 1),
    item("g", 0),
    item("h", 2),
  ];
  expect(await textOf(docx(body.join(""), { numbering }))).toBe(
    "1. a\n    1(i) b\n    1(ii) c\n        - d\n2. e\n    2(i) f\n\ng\n\n1. h\n",
  );
});

test("a table keeps its columns", async () => {
  const cell = (content: string, span = 1) => `<w:tc><w:tcPr><w:gridSpan w:val="${span}"/></w:tcPr>${content}</w:tc>`;
  const inner = `<w:tbl><w:tr>${cell(paragraph("x"))}${cell(paragraph("y"))}</w:tr></w:tbl>`;
  const body = `<w:tbl><w:tr>${cell(paragraph("Wide"), 2)}${cell(paragraph("C"))}</w:tr><w:tr>${cell(paragraph("a|b") + paragraph("c"))}${cell("")}${cell(inner)}</w:tr></w:tbl>`;
  expect(await textOf(docx(body))).toBe("| Wide |  | C |\n| --- | --- | --- |\n| a\\|b<br>c |  | x; y |\n");
});

test("a document reads as it shows, with its links and footnotes", async () => {
  const body =
    `<w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr>${run("Pay ")}<w:del>${run("10")}</w:del><w:ins>${run("20")}</w:ins>` +
    `${run("unseen", "<w:vanish/>")}${run("30", "<w:strike/>")}<w:r><w:tab/><w:instrText>PAGE</w:instrText></w:r>` +
    `<w:hyperlink r:id="link">${run("terms")}</w:hyperlink><w:r><w:footnoteReference w:id="2"/></w:r></w:p>`;
  const footnotes = `<w:footnote w:id="0"><w:p/></w:footnote><w:footnote w:id="2">${paragraph("Net.")}</w:footnote>`;
  expect(await textOf(docx(body, { footnotes }))).toBe(
    "Pay 20~~30~~\t[terms](https://example.com/terms)[^2]\n\n[^2]: Net.\n",
  );
});

test("slides keep the order of the show, and their titles, lists, tables and notes", async () => {
  const cell = (text: string) => `<a:tc><a:p><a:r><a:t>${text}</a:t></a:r></a:p></a:tc>`;
  const step = '<a:pPr lvl="1"><a:buAutoNum/></a:pPr><a:r><a:t>Step</a:t></a:r>';
  const slides = pptx([
    { shapes: shape("body", "Point", step, step) + shape("title", "Plan") + shape("sldNum", "1"), notes: "Smile." },
    {
      shapes: `<a:tbl><a:tr>${cell("A")}${cell("B")}</a:tr><a:tr>${cell("1")}${cell("2")}</a:tr></a:tbl>`,
      isHidden: true,
    },
  ]);
  expect(await textOf(slides)).toBe(
    "## Slide 1: Plan\n\n- Point\n    1. Step\n    2. Step\n\n### Notes\n\nSmile.\n\n" +
      "## Slide 2 (hidden)\n\n| A | B |\n| --- | --- |\n| 1 | 2 |\n",
  );
});

test("a PDF keeps its page numbers, says which pages have no text, and leaves the caller's bytes intact", async () => {
  const bytes = pdf(["", "One\nTwo"]);
  expect(await textOf(bytes)).toBe(
    "## Page 1\n\n[This page has no text. It is a scan, a picture or blank.]\n\n## Page 2\n\nOne\nTwo\n",
  );
  expect(bytes).toEqual(pdf(["", "One\nTwo"]));
});

test("what was typed into a PDF form is read", async () => {
  const page = "/Annots[<</Subtype/Widget/FT/Tx/T(City)/V(Oslo)/Rect[0 0 99 20]>>]";
  expect(await textOf(pdf(["Form"], { page }))).toContain("Form fields:\n- City: Oslo");
});

test("a PDF says so when an encoding keeps some of its text from being read", async () => {
  expect(await textOf(pdf(["Hi"], { page: "/Font<</Encoding/UniJIS-UCS2-H>>" }))).toMatch(/^\[Some Chinese, Japanese/);
});
