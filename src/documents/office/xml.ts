// Streams XML to a handler, within the limits. Elements are known by their names without the namespace's prefix,
// which reads Office's strict and transitional formats alike.
import { Parser } from "htmlparser2";
import { broken, DocumentError } from "../error.ts";
import { checkLimit } from "../limits.ts";

export type Attributes = Record<string, string>;

export interface XmlHandler {
  /** Elements to pass over, with all that they hold. */
  skip?: ReadonlySet<string>;
  open?(name: string, attributes: Attributes, parent: string | undefined): void;
  /** `text` is the element's own text, if the element is one of `textOf`. */
  close?(name: string, text: string): void;
  textOf?: ReadonlySet<string>;
}

const localName = (name: string): string => name.slice(name.indexOf(":") + 1);

/** The value of an attribute that has a prefix, whichever prefix that is. */
export function prefixed(attributes: Attributes, name: string): string | undefined {
  for (const key in attributes) if (key !== name && localName(key) === name) return attributes[key];
  return undefined;
}

export function isTrue(value: string | undefined): boolean {
  return value === "1" || value === "true" || value === "on";
}

/** Pauses after each piece of `source`, so that the caller can pass on what the handler has made. */
export async function* parseXml(source: AsyncIterable<string>, handler: XmlHandler): AsyncGenerator<void> {
  const path: string[] = [];
  let skippedDepth = 0;
  let keepsText = false;
  let text = "";
  let charsSinceTag = 0;
  let hasRoot = false;
  const parser = new Parser(
    {
      onopentag(tag, attributes) {
        const name = localName(tag);
        const parent = path.at(-1);
        checkLimit("xmlDepth", path.push(name));
        charsSinceTag = 0;
        hasRoot = true;
        if (skippedDepth === 0 && handler.skip?.has(name)) skippedDepth = path.length;
        if (skippedDepth > 0) return;
        text = "";
        keepsText = handler.textOf?.has(name) === true;
        handler.open?.(name, attributes, parent);
      },
      ontext(piece) {
        if (!keepsText) return;
        text += piece;
        checkLimit("blockChars", text.length);
      },
      onclosetag() {
        const name = path.pop() ?? "";
        if (skippedDepth === 0) handler.close?.(name, text);
        else if (path.length < skippedDepth) skippedDepth = 0;
        keepsText = false;
        text = "";
      },
      onprocessinginstruction(name) {
        if (!/^!(doctype|entity)/i.test(name)) return;
        throw new DocumentError("broken", "The file declares XML entities, which Office does not allow.");
      },
    },
    { xmlMode: true },
  );
  for await (const piece of source) {
    // The parser holds an unfinished tag or comment in memory. The longest real ones are drawings inside an attribute.
    charsSinceTag += piece.length;
    checkLimit("blockChars", charsSinceTag / 8);
    parser.write(piece);
    yield;
  }
  if (!hasRoot || path.length > 0) throw broken();
}

export async function readXml(source: AsyncIterable<string>, handler: XmlHandler): Promise<void> {
  for await (const _ of parseXml(source, handler));
}
