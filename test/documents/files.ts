// Builds small Office files and PDFs.
import { strToU8, zipSync, zlibSync } from "fflate";
import { readDocument } from "../../src/documents/index.ts";

const RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
type Part = string | Uint8Array;

export const escapeXml = (text: string) => text.replace(/[&<>"\r]|[^\0-\uffff]/gu, (one) => `&#${one.codePointAt(0)};`);

/** Each relationship is [id, type, target]. */
export const rels = (...list: string[][]) =>
  `<Relationships>${list
    .map(([id, type, target = ""]) => {
      const mode = target.startsWith("https:") ? ' TargetMode="External"' : "";
      return `<Relationship Id="${id}" Type="${RELATIONSHIPS}/${type}" Target="${target}"${mode}/>`;
    })
    .join("")}</Relationships>`;

export function zip(parts: Record<string, Part>, level: 0 | 1 | 6 = 1) {
  const entries = Object.entries(parts).map(([name, part]) => [name, typeof part === "string" ? strToU8(part) : part]);
  return zipSync(Object.fromEntries(entries), { level });
}

const office = (main: string, parts: Record<string, Part>) =>
  zip({ "_rels/.rels": rels(["r1", "officeDocument", main]), ...parts });

export interface WorkbookOptions {
  /** The content of each `si`. */
  strings?: string[];
  /** The format of each style after the first: a built-in id, or a pattern. */
  formats?: (number | string)[];
  is1904?: boolean;
  hidden?: string[];
  merges?: string[];
  parts?: Record<string, Part>;
}

/** `sheets` has the XML of each sheet's rows. */
export function xlsx(sheets: Record<string, string>, options: WorkbookOptions = {}) {
  const { strings = [], formats = [], hidden = [], merges = [] } = options;
  const names = Object.keys(sheets);
  const merged = merges.length
    ? `<mergeCells>${merges.map((ref) => `<mergeCell ref="${ref}"/>`).join("")}</mergeCells>`
    : "";
  const listed = names.map(
    (name, n) => `<sheet name="${escapeXml(name)}" r:id="s${n}"${hidden.includes(name) ? ' state="hidden"' : ""}/>`,
  );
  const patterns = formats.map((format, n) =>
    typeof format === "string" ? `<numFmt numFmtId="${164 + n}" formatCode="${escapeXml(format)}"/>` : "",
  );
  const styles = formats.map((format, n) => `<xf numFmtId="${typeof format === "string" ? 164 + n : format}"/>`);
  return office("xl/workbook.xml", {
    "xl/workbook.xml": `<workbook><workbookPr date1904="${options.is1904 ?? false}"/><sheets>${listed.join("")}</sheets></workbook>`,
    "xl/_rels/workbook.xml.rels": rels(
      ...names.map((_, n) => [`s${n}`, "worksheet", `sheet${n}.xml`]),
      ["t", "sharedStrings", "/xl/sharedStrings.xml"],
      ["f", "styles", "styles.xml"],
    ),
    "xl/sharedStrings.xml": `<sst>${strings.map((content) => `<si>${content}</si>`).join("")}</sst>`,
    "xl/styles.xml": `<styleSheet><numFmts>${patterns.join("")}</numFmts><cellXfs><xf/>${styles.join("")}</cellXfs></styleSheet>`,
    ...Object.fromEntries(
      names.map((name, n) => [
        `xl/sheet${n}.xml`,
        `<worksheet><sheetData>${sheets[name]}</sheetData>${merged}</worksheet>`,
      ]),
    ),
    ...options.parts,
  });
}

export function rows(...list: (string | number)[][]) {
  const cell = (value: string | number) =>
    typeof value === "number" ? `<c><v>${value}</v></c>` : `<c t="inlineStr"><is><t>${escapeXml(value)}</t></is></c>`;
  return list.map((cells) => `<row>${cells.map(cell).join("")}</row>`).join("");
}

/** Orders as Excel writes them, with a text of its own in each row. 90,000 of them are about 5 MB. */
export function orders(count: number) {
  const strings = ["id", "date", "region", "customer", "units", "amount", "North", "South", "East"].map(
    (text) => `<t>${text}</t>`,
  );
  const lines = [`<row r="1">${[0, 1, 2, 3, 4, 5].map((n) => `<c t="s"><v>${n}</v></c>`).join("")}</row>`];
  for (let n = 2; n < count + 2; n++) {
    const random = Math.imul(n, 2654435761) >>> 0;
    const customer = strings.push(`<t>Customer’s order ${random.toString(36)}</t>`) - 1;
    lines.push(
      `<row r="${n}" spans="1:6"><c r="A${n}"><v>${n}</v></c><c r="B${n}" s="1"><v>${45000 + (random % 700)}</v></c>` +
        `<c r="C${n}" t="s"><v>${6 + (n % 3)}</v></c><c r="D${n}" t="s"><v>${customer}</v></c>` +
        `<c r="E${n}"><v>2</v></c><c r="F${n}" s="2"><v>${((random % 99991) / 100).toPrecision(17)}</v></c></row>`,
    );
  }
  return xlsx({ Orders: lines.join("") }, { strings, formats: [14, 4] });
}

/** `parts` has the content of each related part, by its relationship's type. */
export function docx(body: string, parts: Record<string, string> = {}) {
  const types = Object.keys(parts);
  return office("word/document.xml", {
    "word/document.xml": `<w:document><w:body>${body}</w:body></w:document>`,
    "word/_rels/document.xml.rels": rels(
      ["link", "hyperlink", "https://example.com/terms"],
      ...types.map((type) => [type, type, `${type}.xml`]),
    ),
    ...Object.fromEntries(types.map((type) => [`word/${type}.xml`, `<w:${type}>${parts[type]}</w:${type}>`])),
  });
}

export const paragraph = (text: string, format = "") =>
  `<w:p><w:pPr>${format}</w:pPr><w:r><w:t>${text}</w:t></w:r></w:p>`;

/** The files are numbered against the order of the show. */
export function pptx(slides: { shapes: string; notes?: string; isHidden?: boolean }[]) {
  const parts: Record<string, string> = {};
  const links = slides.map(({ shapes, notes, isHidden }, index) => {
    const n = slides.length - index;
    parts[`ppt/slides/slide${n}.xml`] = `<p:sld${isHidden ? ' show="0"' : ""}>${shapes}</p:sld>`;
    if (notes) {
      parts[`ppt/slides/_rels/slide${n}.xml.rels`] = rels(["n", "notesSlide", `../notes/notes${n}.xml`]);
      parts[`ppt/notes/notes${n}.xml`] = `<p:notes>${shape("body", notes)}${shape("sldNum", "7")}</p:notes>`;
    }
    return [`s${n}`, "slide", `slides/slide${n}.xml`];
  });
  const list = links.map(([id], n) => `<p:sldId id="${256 + n}" r:id="${id}"/>`).join("");
  return office("ppt/presentation.xml", {
    "ppt/presentation.xml": `<p:presentation><p:sldIdLst>${list}</p:sldIdLst></p:presentation>`,
    "ppt/_rels/presentation.xml.rels": rels(...links.toReversed()),
    ...parts,
  });
}

/** A paragraph is its text, or its XML. */
export function shape(placeholder: string, ...paragraphs: string[]) {
  const body = paragraphs.map((text) => `<a:p>${text.startsWith("<") ? text : `<a:r><a:t>${text}</a:t></a:r>`}</a:p>`);
  return `<p:sp><p:cNvPr/>${placeholder && `<p:ph type="${placeholder}"/>`}<p:txBody>${body.join("")}</p:txBody></p:sp>`;
}

/** A page is its lines of text, or its deflated content. */
export function pdf(
  pages: (string | Uint8Array)[],
  { trailer = "", page = "", filter = "/FlateDecode", more = [] as string[] } = {},
) {
  const objects = [
    "<</Type/Catalog/Pages 2 0 R>>",
    `<</Type/Pages/Count ${pages.length}/Kids[${pages.map((_, n) => `${4 + 2 * n} 0 R`).join(" ")}]>>`,
    "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
  ];
  for (const content of pages) {
    const draw = (text: string) =>
      `BT /F 10 Tf 12 TL 40 800 Td ${text
        .split("\n")
        .map((line) => `(${line})'`)
        .join("")} ET`;
    const data = Buffer.from(typeof content === "string" ? zlibSync(strToU8(draw(content))) : content).toString(
      "latin1",
    );
    objects.push(
      `<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>/Contents ${objects.length + 2} 0 R${page}>>`,
      `<</Filter${filter}/Length ${data.length}>>\nstream\n${data}\nendstream`,
    );
  }
  objects.push(...more);
  let text = "%PDF-1.4\n";
  let table = `xref\n0 ${objects.length + 1}\n0000000000 65535 f \n`;
  for (const [n, object] of objects.entries()) {
    table += `${String(text.length).padStart(10, "0")} 00000 n \n`;
    text += `${n + 1} 0 obj\n${object}\nendobj\n`;
  }
  const end = `trailer\n<</Size ${objects.length + 1}/Root 1 0 R${trailer}>>\nstartxref\n${text.length}\n%%EOF`;
  return new Uint8Array(Buffer.from(text + table + end, "latin1"));
}

export const read = (bytes: Uint8Array, mediaType = "application/octet-stream") => readDocument({ mediaType, bytes });

export async function textOf(bytes: Uint8Array, mediaType?: string) {
  return (await Array.fromAsync(read(bytes, mediaType))).join("");
}
