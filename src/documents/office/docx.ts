import { append, Blocks, imageNote, listItem, oneLine, Table } from "./markdown.ts";
import type { OfficePackage, Relationship } from "./package.ts";
import { Numbering, OLD_FORMATS, type ParagraphFormat, readFormat, Styles } from "./word-styles.ts";
import { type Attributes, isTrue, parseXml, prefixed, type XmlHandler } from "./xml.ts";

interface Document {
  styles: Styles;
  numbering: Numbering;
  blocks: Blocks;
}

/** The parts that follow the body, by their relationship's type. */
const OTHER_PARTS = ["footnotes", "endnotes", "comments", "header", "footer"];
const NOTE_PREFIXES = new Map([
  ["footnote", ""],
  ["endnote", "end"],
  ["comment", "comment"],
]);
const CHARACTERS = new Map([
  ["tab", "\t"],
  ["ptab", "\t"],
  ["br", "\n"],
  ["cr", "\n"],
  ["noBreakHyphen", "-"],
]);

/** A Word document as Markdown, as it reads with its tracked changes accepted. */
export async function* readDocx(file: OfficePackage, main: string): AsyncGenerator<string> {
  const relationships = await file.relationships(main);
  const document = { styles: new Styles(), numbering: new Numbering(), blocks: new Blocks() };
  for (const path of file.partsOfType(relationships, "styles")) await document.styles.load(file.text(path));
  for (const path of file.partsOfType(relationships, "numbering")) await document.numbering.load(file.text(path));

  for (const path of [main, ...OTHER_PARTS.flatMap((type) => file.partsOfType(relationships, type))]) {
    const links = path === main ? relationships : await file.relationships(path);
    for await (const _ of parseXml(file.text(path), new PartReader(document, links))) yield document.blocks.take();
  }
}

class PartReader implements XmlHandler {
  /** `Fallback` repeats a drawing for older programs, and `rt` is the pronunciation above a word. */
  readonly skip = new Set([...OLD_FORMATS, "del", "moveFrom", "Fallback", "rt"]);
  readonly textOf = new Set(["t"]);
  readonly #document: Document;
  readonly #relationships: Map<string, Relationship>;
  /** A text box puts paragraphs inside a paragraph, and a cell can hold a table. */
  readonly #paragraphs: { text: string; format: ParagraphFormat }[] = [];
  readonly #tables: { table: Table; span: number }[] = [];
  #link: { start: number; address: string } | undefined;
  #run: { isHidden?: boolean; isStruck?: boolean } = {};
  #description: string | undefined;
  /** Goes before the next block, to say which note or which part of the page the block is. */
  #prefix = "";

  constructor(document: Document, relationships: Map<string, Relationship>) {
    this.#document = document;
    this.#relationships = relationships;
  }

  open(name: string, attributes: Attributes, parent: string | undefined): void {
    const paragraph = this.#paragraphs.at(-1);
    const inner = this.#tables.at(-1);
    const value = (): string | undefined => prefixed(attributes, "val");
    if (name === "p") this.#paragraphs.push({ text: "", format: {} });
    else if (name === "r") this.#run = {};
    else if (name === "vanish") this.#run.isHidden = isTrue(value() ?? "1");
    else if (name === "strike" || name === "dstrike") this.#run.isStruck ||= isTrue(value() ?? "1");
    else if (name === "tbl") this.#tables.push({ table: new Table(), span: 1 });
    else if (inner && name === "gridCol") inner.table.columns++;
    else if (inner && name === "gridSpan") inner.span = Number(value());
    else if (inner && name === "gridBefore" && Number(value()) > 0) inner.table.endCell(Number(value()));
    else if (name === "hdr" || name === "ftr") this.#prefix = name === "hdr" ? "Page header: " : "Page footer: ";
    else if (NOTE_PREFIXES.has(name)) this.#prefix = `${noteMark(name, attributes)}: `;
    else if (name === "docPr") this.#description = attributes.descr;
    else if (name === "pic") this.#write(imageNote(this.#description));
    else if (name === "chart") this.#write("[Chart]");
    else if (name === "relIds") this.#write("[Diagram]");
    else if (paragraph && name === "hyperlink") {
      const address = this.#relationships.get(prefixed(attributes, "id") ?? "")?.target;
      this.#link = address ? { start: paragraph.text.length, address } : undefined;
    } else if (parent === "r") {
      this.#write(CHARACTERS.get(name) ?? noteMark(name.replace(/Reference$/, ""), attributes));
    } else if (paragraph) readFormat(paragraph.format, name, attributes);
  }

  close(name: string, text: string): void {
    const inner = this.#tables.at(-1);
    if (name === "t") this.#write(this.#run.isStruck && text ? `~~${text}~~` : text);
    else if (name === "r" || name === "pPr") this.#run = {};
    else if (name === "p") this.#endParagraph();
    else if (name === "hyperlink") this.#endLink();
    else if (name === "tbl") this.#tables.pop();
    else if (inner && name === "tc") {
      inner.table.endCell(inner.span);
      inner.span = 1;
    } else if (inner && name === "tr") {
      // Markdown has no table inside a table, so an inner row becomes a line of the outer cell.
      const outer = this.#tables.at(-2);
      if (outer) outer.table.addText(inner.table.takeCells().join("; "));
      else {
        if (this.#prefix) this.#addBlock("");
        this.#document.blocks.add(inner.table.takeRow(), inner.table);
      }
    }
  }

  #write(text: string): void {
    const paragraph = this.#paragraphs.at(-1);
    if (paragraph && !this.#run.isHidden) paragraph.text = append(paragraph.text, text);
  }

  #endLink(): void {
    const paragraph = this.#paragraphs.at(-1);
    if (paragraph && this.#link) {
      const { start, address } = this.#link;
      const label = paragraph.text.slice(start);
      if (label !== address) paragraph.text = append(paragraph.text.slice(0, start), `[${label}](${address})`);
    }
    this.#link = undefined;
  }

  #endParagraph(): void {
    const paragraph = this.#paragraphs.pop();
    if (!paragraph) return;
    const format = this.#document.styles.resolve(paragraph.format);
    const label = this.#document.numbering.nextLabel(format);
    const text = paragraph.text.trim();
    if (!text) return;
    const { outlineLevel = 9, listLevel = 0 } = format;
    const labelled = label ? `${label} ${text}` : text;
    const inner = this.#tables.at(-1);
    if (inner) inner.table.addText(labelled);
    else if (outlineLevel >= 0 && outlineLevel < 9) {
      this.#addBlock(`${"#".repeat(Math.min(outlineLevel + 1, 6))} ${oneLine(labelled)}`);
    } else if (label) this.#addBlock(listItem(listLevel, label, text), "list");
    else this.#addBlock(text);
  }

  #addBlock(block: string, group?: "list"): void {
    this.#document.blocks.add((this.#prefix + block).trimEnd(), group);
    this.#prefix = "";
  }
}

/** Such as "[^2]", or "" if `kind` is not a kind of note. */
function noteMark(kind: string, attributes: Attributes): string {
  const prefix = NOTE_PREFIXES.get(kind);
  return prefix === undefined ? "" : `[^${prefix}${prefixed(attributes, "id")}]`;
}
