// Reads the document or the CSV in a request's body, and keeps only the start of what it gives.
import { DocumentError, readDocument } from "../../src/documents/index.ts";
import { rowsOf } from "../../src/tables/index.ts";

async function summarize(pieces: AsyncIterable<string>) {
  let start: string | undefined;
  let chars = 0;
  for await (const piece of pieces) {
    start ??= piece.slice(0, 200);
    chars += piece.length;
  }
  return { start, chars };
}

async function total(text: AsyncIterable<string>) {
  let count = 0;
  let units = 0;
  for await (const row of rowsOf(text)) {
    count++;
    units += Number(row.units);
  }
  return { count, units };
}

async function answer(request: Request) {
  const { pathname } = new URL(request.url);
  if (!request.body) return {};
  if (pathname === "/csv") return total(request.body.pipeThrough(new TextDecoderStream()));
  const text = readDocument({ mediaType: "application/octet-stream", bytes: await request.bytes() });
  return pathname === "/rows" ? total(text) : summarize(text);
}

export default {
  async fetch(request: Request) {
    try {
      return Response.json(await answer(request));
    } catch (error) {
      if (!(error instanceof DocumentError)) throw error;
      return Response.json({ code: error.code, message: error.message });
    }
  },
};
