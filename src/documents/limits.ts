import { describeBytes, describeCount } from "../common/amounts.ts";
import { DocumentError } from "./error.ts";

const MB = 1024 * 1024;

/** A document that passes one of these limits is refused with the code `too_large`. */
export const DOCUMENT_LIMITS = {
  /** A .docx, .xlsx or .pptx. Pictures are not unpacked, so they count only here. */
  officeBytes: 64 * MB,
  /** PDF.js needs a copy of the whole file. */
  pdfBytes: 32 * MB,
  /** All the content that is unpacked. A 5 MB workbook unpacks to about 35 MB. */
  unpackedBytes: 200 * MB,
  /** How many times its packed size a part of over 4 MB may unpack to. Real files stay under 100. */
  packingRatio: 300,
  zipEntries: 10_000,
  xmlDepth: 200,
  /** Entries in a list that is held in memory, such as the styles, the links or a sheet's merged ranges. */
  listEntries: 200_000,
  /** A workbook's distinct texts, which are held in memory. */
  sharedStringBytes: 32 * MB,
  /** Excel allows about 250. */
  numberFormats: 2_000,
  sheets: 1_000,
  /** Rows times columns, up to a sheet's farthest value. */
  sheetCells: 1_000_000_000,
  /** Pages or slides. */
  pages: 5_000,
  /** One stream of a PDF, which PDF.js unpacks whole. */
  pdfStreamBytes: 24 * MB,
  /** One row, paragraph, slide or page. */
  blockChars: 1_000_000,
  /** The whole text. */
  textChars: 64_000_000,
} as const;

const PROBLEMS: Record<keyof typeof DOCUMENT_LIMITS, (limit: string) => string> = {
  officeBytes: (limit) => `The file is larger than ${limit}`,
  pdfBytes: (limit) => `The PDF is larger than ${limit}`,
  unpackedBytes: (limit) => `The file unpacks to more than ${limit}`,
  packingRatio: (limit) => `A part of the file unpacks to more than ${limit} times its size`,
  zipEntries: (limit) => `The file has more than ${limit} parts`,
  xmlDepth: (limit) => `The file's content is nested more than ${limit} levels deep`,
  listEntries: (limit) => `The file has more than ${limit} styles, links or merged ranges`,
  sharedStringBytes: (limit) => `The workbook has more than ${limit} of distinct text`,
  numberFormats: (limit) => `The workbook has more than ${limit} number formats`,
  sheets: (limit) => `The workbook has more than ${limit} sheets`,
  sheetCells: (limit) => `A sheet has a value so far from its first cell that it spans more than ${limit} cells`,
  pages: (limit) => `The file has more than ${limit} pages or slides`,
  pdfStreamBytes: (limit) => `A part of the PDF unpacks to more than ${limit}`,
  blockChars: (limit) => `A single row, paragraph, slide or page has more than ${limit} characters`,
  textChars: (limit) => `The file's text has more than ${limit} characters`,
};

export function checkLimit(name: keyof typeof DOCUMENT_LIMITS, amount: number): void {
  const limit = DOCUMENT_LIMITS[name];
  if (amount <= limit) return;
  const shown = name.endsWith("Bytes") ? describeBytes(limit) : describeCount(limit);
  throw new DocumentError("too_large", `${PROBLEMS[name](shown)}, which is the most that can be read.`);
}
