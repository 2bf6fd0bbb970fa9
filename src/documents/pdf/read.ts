import { getDocumentProxy } from "unpdf";
import * as z from "zod";
import type { Conversion } from "../conversion.ts";
import { DocumentError, locked } from "../error.ts";
import { checkLimit } from "../limits.ts";
import { matchesIn } from "./search.ts";
import { checkStreams } from "./streams.ts";

type Page = Awaited<ReturnType<Awaited<ReturnType<typeof getDocumentProxy>>["getPage"]>>;
type TextContent = Awaited<ReturnType<Page["getTextContent"]>>;

const NO_TEXT = "[This page has no text. It is a scan, a picture or blank.]";
/** Encodings whose tables PDF.js would have to download. Without the tables, it leaves such text out. */
const EAST_ASIAN_ENCODING =
  /\/Encoding\s{0,9}\/(?:Uni(?:JIS|GB|CNS|KS)|\w{2,5}-RKSJ|GB\w{0,3}-|ETen|B5pc|HKscs|KSC|EUC-|CNS-)/g;
const MISSING_TEXT = "[Some Chinese, Japanese or Korean text in this PDF cannot be read, and is missing below.]\n\n";
/** What PDF.js holds for a document of ordinary size, apart from the file and its streams. */
const WORKING_BYTES = 12 * 1024 * 1024;
/** PDF.js keeps every font that it has met until it is told to clean up. */
const PAGES_BETWEEN_CLEANUPS = 100;

const filledField = z.object({
  fieldName: z.string(),
  alternativeText: z.string().optional(),
  fieldValue: z.union([z.string().min(1), z.array(z.string()).min(1)]),
});

/** A PDF's text, under a heading for each page. */
export async function* readPdf(bytes: Uint8Array, conversion: Conversion): AsyncGenerator<string> {
  checkLimit("pdfBytes", bytes.length);
  const streams = await checkStreams(bytes, conversion);
  await conversion.reserve(WORKING_BYTES + bytes.length + 2 * streams.largestBytes);
  // PDF.js takes the buffer that it is given away from its owner, so it gets a copy.
  const pdf = await getDocumentProxy(streams.safeCopy(), { verbosity: 0 }).catch((error: unknown) => {
    throw error instanceof Error && error.name === "PasswordException" ? locked() : error;
  });
  try {
    checkLimit("pages", pdf.numPages);
    const labels = await pdf.getPageLabels();
    let hasText = false;
    // Nothing is given out before the first text, so that a scan is refused whole.
    let pending = matchesIn(bytes, EAST_ASIAN_ENCODING).next().done ? "" : MISSING_TEXT;
    for (let number = 1; number <= pdf.numPages; number++) {
      await conversion.pace();
      const page = await pdf.getPage(number);
      const text = [await textOf(page, conversion), await fieldsOf(page)].filter(Boolean).join("\n\n");
      page.cleanup();
      if (number % PAGES_BETWEEN_CLEANUPS === 0) await pdf.cleanup();
      const label = labels?.[number - 1]?.slice(0, 100);
      const printed = label && label !== String(number) ? ` (numbered ${label})` : "";
      pending += `${number > 1 ? "\n" : ""}## Page ${number}${printed}\n\n${text || NO_TEXT}\n`;
      hasText ||= text !== "";
      if (!hasText) continue;
      yield pending;
      pending = "";
    }
    if (!hasText) {
      throw new DocumentError(
        "no_text",
        "The PDF has no text that can be read, so it is probably a scan. Send its pages as images, or run text recognition (OCR) on it.",
      );
    }
  } finally {
    await pdf.loadingTask.destroy();
  }
}

async function textOf(page: Page, conversion: Conversion): Promise<string> {
  const reader: ReadableStreamDefaultReader<TextContent> = page.streamTextContent().getReader();
  let text = "";
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) {
      for (const item of next.value.items) if ("str" in item) text += item.hasEOL ? `${item.str}\n` : item.str;
      checkLimit("blockChars", text.length);
      await conversion.pace(next.value.items.length * 256);
    }
  } catch (error) {
    // PDF.js cannot close a document while a page's text is unread, and it takes only an `Error` as the reason.
    reader.cancel(new Error("The text is no longer needed.")).catch(() => {});
    throw error;
  }
  return text.replaceAll("\0", "").trim();
}

/** What was typed into a form is not part of the page's text. */
async function fieldsOf(page: Page): Promise<string> {
  const lines = new Set<string>();
  let chars = 0;
  for (const annotation of await page.getAnnotations()) {
    const { data } = filledField.safeParse(annotation);
    if (!data) continue;
    const line = `- ${data.alternativeText || data.fieldName}: ${[data.fieldValue].flat().join(", ")}`;
    chars += line.length;
    checkLimit("blockChars", chars);
    lines.add(line);
  }
  return lines.size > 0 ? `Form fields:\n${[...lines].join("\n")}` : "";
}
