// Cells refer to a workbook's texts by number, in any order, so the texts are all held in memory.
import { broken } from "../error.ts";
import { checkLimit } from "../limits.ts";
import { readXml } from "./xml.ts";

const PAGE_STRINGS = 512;
const CACHED_STRINGS = 4_096;
const CACHED_CHARS = 100;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: false, ignoreBOM: true });

/** The pronunciation that Japanese Excel keeps beside a text. */
export const PHONETIC: ReadonlySet<string> = new Set(["rPh"]);

/** Excel writes a character that XML cannot hold as `_x000D_`. */
export function cellText(raw: string): string {
  const character = (_: string, hex: string): string => String.fromCharCode(Number.parseInt(hex, 16));
  return raw
    .replace(/_x([\da-f]{4})_/gi, character)
    .replace(/\r\n?/g, "\n")
    .replaceAll("\0", "")
    .toWellFormed();
}

/** Keeps the texts as UTF-8. As strings they take several times the memory, because each keeps its piece of XML alive. */
export class SharedStrings {
  /** Each page is its texts with a NUL after each, which no text holds, and the offset at which each text starts. */
  readonly #pages: { bytes: Uint8Array; starts: Uint32Array }[] = [];
  /** The first texts are the most used: the headers, and the values of columns with few values. */
  readonly #cache = new Map<number, string>();
  #bytes = 0;

  async load(source: AsyncIterable<string>): Promise<void> {
    let texts: string[] = [];
    let chars = 0;
    let current = "";
    await readXml(source, {
      skip: PHONETIC,
      textOf: new Set(["t"]),
      close: (name, text) => {
        if (name === "t") {
          current += text;
          chars += text.length;
          checkLimit("blockChars", current.length);
          checkLimit("sharedStringBytes", this.#bytes + chars);
        } else if (name === "si") {
          texts.push(cellText(current));
          current = "";
          if (texts.length < PAGE_STRINGS) return;
          this.#addPage(texts);
          texts = [];
          chars = 0;
        }
      },
    });
    this.#addPage(texts);
  }

  get(index: number): string {
    const cached = this.#cache.get(index);
    if (cached !== undefined) return cached;
    const page = this.#pages[Math.floor(index / PAGE_STRINGS)];
    const [start, next] = [page?.starts[index % PAGE_STRINGS], page?.starts[(index % PAGE_STRINGS) + 1]];
    if (!page || start === undefined || next === undefined) throw broken();
    const text = decoder.decode(page.bytes.subarray(start, next - 1));
    if (index < CACHED_STRINGS && text.length <= CACHED_CHARS) this.#cache.set(index, text);
    return text;
  }

  #addPage(texts: string[]): void {
    const bytes = encoder.encode(`${texts.join("\0")}\0`);
    const starts = new Uint32Array(texts.length + 1);
    for (let at = 0; at < texts.length; at++) starts[at + 1] = bytes.indexOf(0, starts[at]) + 1;
    this.#bytes += bytes.byteLength + starts.byteLength;
    checkLimit("sharedStringBytes", this.#bytes);
    this.#pages.push({ bytes, starts });
  }
}
