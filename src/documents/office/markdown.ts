// The Markdown that documents and slides have in common.
import { checkLimit } from "../limits.ts";

/** Word allows 63 columns, and PowerPoint 75. */
const MAX_SPAN = 100;

export const oneLine = (text: string): string => text.replace(/\s+/g, " ").trim();

/** `text` with `more` after it, within the limit for one block. */
export function append(text: string, more: string): string {
  checkLimit("blockChars", text.length + more.length);
  return text + more;
}

export function listItem(level: number, label: string, text: string): string {
  const indent = "    ".repeat(level);
  return `${indent}${label} ${text.replaceAll("\n", `\n${indent}  `)}`;
}

/** Office has nine levels, from 0. */
export function levelOf(value: string | undefined): number {
  return Math.min(Math.max(Math.trunc(Number(value)) || 0, 0), 8);
}

export function imageNote(description: string | undefined): string {
  return description?.trim() ? `[Image: ${oneLine(description)}]` : "[Image]";
}

/** Builds a Markdown table, one row at a time. */
export class Table {
  /** The columns that the table declares. A first row may have fewer. */
  columns = 0;
  #cells: string[] = [];
  #cell = "";
  #chars = 0;
  #hasRow = false;

  addText(text: string): void {
    this.#chars += text.length + 1;
    checkLimit("blockChars", this.#chars);
    this.#cell += this.#cell ? `\n${text}` : text;
  }

  /** Ends a cell that covers `span` columns. */
  endCell(span = 1): void {
    const count = Math.min(span, MAX_SPAN) || 1;
    this.#chars += count;
    checkLimit("blockChars", this.#chars);
    this.#cells.push(this.#cell.replaceAll("|", "\\|").replaceAll("\n", "<br>"));
    for (let more = 1; more < count; more++) this.#cells.push("");
    this.#cell = "";
  }

  /** The cells of the row that has ended. */
  takeCells(): string[] {
    this.#chars = 0;
    return this.#cells.splice(0);
  }

  /** The row that has ended, as Markdown. The first row is followed by the header's rule. */
  takeRow(): string {
    const cells = this.takeCells();
    while (cells.length < Math.min(this.columns, MAX_SPAN)) cells.push("");
    const rule = this.#hasRow ? "" : `\n|${" --- |".repeat(cells.length)}`;
    this.#hasRow = true;
    return `| ${cells.join(" | ")} |${rule}`;
  }
}

/** Collects blocks. An empty line separates them, except inside one list or one table. */
export class Blocks {
  #text = "";
  #isFirst = true;
  #group: Table | "list" | undefined;

  add(block: string, group?: Table | "list"): void {
    const gap = this.#isFirst || (group && group === this.#group) ? "" : "\n";
    this.#text += `${gap}${block}\n`;
    // A short reference can stand for a long address, so even one piece of XML needs a bound on what it gives.
    checkLimit("blockChars", this.#text.length / 8);
    this.#isFirst = false;
    this.#group = group;
  }

  /** The text that was added since the last call. */
  take(): string {
    const text = this.#text;
    this.#text = "";
    return text;
  }
}
