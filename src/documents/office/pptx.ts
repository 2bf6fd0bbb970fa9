import { broken } from "../error.ts";
import { checkLimit } from "../limits.ts";
import { append, Blocks, imageNote, levelOf, listItem, oneLine, Table } from "./markdown.ts";
import type { OfficePackage } from "./package.ts";
import { type Attributes, isTrue, prefixed, readXml, type XmlHandler } from "./xml.ts";

const TITLES = new Set(["title", "ctrTitle"]);
/** Placeholders that repeat on every slide. */
const MARGINS = new Set(["sldNum", "dt", "ftr", "hdr"]);
/** Placeholders whose paragraphs have bullets unless they say otherwise. */
const LISTS = new Set(["body", "obj"]);

/** A presentation as Markdown, with a heading for each slide, in the order of the show. */
export async function* readPptx(file: OfficePackage, main: string): AsyncGenerator<string> {
  const relationships = await file.relationships(main);
  const paths: string[] = [];
  await readXml(file.text(main), {
    // Sections list the slides a second time.
    skip: new Set(["extLst"]),
    open(name, attributes) {
      if (name !== "sldId") return;
      const part = relationships.get(prefixed(attributes, "id") ?? "");
      if (!part) throw broken();
      checkLimit("pages", paths.push(part.target));
    },
  });

  const read = async (path: string, isNotes = false): Promise<SlideReader> => {
    const reader = new SlideReader(isNotes);
    await readXml(file.text(path), reader);
    return reader;
  };
  for (const [index, path] of paths.entries()) {
    const { title, isHidden, blocks } = await read(path);
    const heading = `## Slide ${index + 1}${isHidden ? " (hidden)" : ""}${title && `: ${title}`}`;
    yield `${index > 0 ? "\n" : ""}${heading}\n`;
    yield section("", blocks.take());
    const related = await file.relationships(path);
    for (const diagram of file.partsOfType(related, "diagramData")) {
      yield section("### Diagram\n\n", (await read(diagram)).blocks.take());
    }
    for (const notes of file.partsOfType(related, "notesSlide")) {
      yield section("### Notes\n\n", (await read(notes, true)).blocks.take());
    }
  }
}

const section = (heading: string, text: string): string => text && `\n${heading}${text}`;

class SlideReader implements XmlHandler {
  readonly skip = new Set(["Fallback", "lstStyle", "extLst"]);
  readonly textOf = new Set(["t"]);
  readonly blocks = new Blocks();
  title = "";
  isHidden = false;
  readonly #isNotes: boolean;
  /** The type of the placeholder that the current shape fills, or "". */
  #placeholder = "";
  #table: Table | undefined;
  #paragraph: { text: string; level: number; bullet: "none" | "dash" | number } = {
    text: "",
    level: 0,
    bullet: "none",
  };
  /** The last number at each level of the current shape's list. */
  #counts: number[] = [];

  constructor(isNotes: boolean) {
    this.#isNotes = isNotes;
  }

  open(name: string, attributes: Attributes, parent: string | undefined): void {
    const paragraph = this.#paragraph;
    if (name === "sld") this.isHidden = !isTrue(attributes.show ?? "1");
    else if (name === "cNvPr") {
      this.#placeholder = "";
      this.#counts = [];
      if (parent === "nvPicPr") this.blocks.add(imageNote(attributes.descr));
    } else if (name === "ph") this.#placeholder = attributes.type ?? "obj";
    else if (name === "chart") this.blocks.add("[Chart]");
    else if (name === "tbl") this.#table = new Table();
    else if (name === "p") {
      const isList = LISTS.has(this.#placeholder) && !this.#isNotes && !this.#table;
      this.#paragraph = { text: "", level: 0, bullet: isList ? "dash" : "none" };
    } else if (name === "pPr") paragraph.level = levelOf(attributes.lvl);
    else if (name === "buNone") paragraph.bullet = "none";
    else if (name === "buChar" || name === "buBlip") paragraph.bullet = "dash";
    else if (name === "buAutoNum") paragraph.bullet = Number(attributes.startAt) || 1;
    else if (name === "br") paragraph.text = append(paragraph.text, "\n");
  }

  close(name: string, text: string): void {
    if (name === "t") this.#paragraph.text = append(this.#paragraph.text, text);
    else if (name === "p") this.#endParagraph();
    else if (name === "tc") this.#table?.endCell();
    else if (name === "tr" && this.#table) this.blocks.add(this.#table.takeRow(), this.#table);
    else if (name === "tbl") this.#table = undefined;
  }

  #endParagraph(): void {
    const { level, bullet } = this.#paragraph;
    const text = this.#paragraph.text.trim();
    if (!text || MARGINS.has(this.#placeholder)) return;
    const count = typeof bullet === "number" ? (this.#counts[level] ?? bullet - 1) + 1 : undefined;
    this.#counts.length = level;
    if (count !== undefined) this.#counts[level] = count;
    if (this.#table) this.#table.addText(text);
    else if (TITLES.has(this.#placeholder)) this.title = append(this.title, `${this.title && " "}${oneLine(text)}`);
    else if (bullet === "none") this.blocks.add(text);
    else this.blocks.add(listItem(level, count === undefined ? "-" : `${count}.`, text), "list");
  }
}
