// Workbooks are what scripts are for, so they need no `documents()`, whose PDF reader is many times larger.

import { checkLimit } from "../documents/limits.ts";
import { piecesOf } from "../documents/pieces.ts";
import type { FileConverter } from "../features/files/converters.ts";
import { blocksOf } from "../models/files.ts";

const OFFICE_TYPE = /^application\/vnd\.openxmlformats-officedocument\./i;

/**
 * Makes text of Office files. Because it is a converter, guardrails and redaction see all the text that a script can
 * read. It has the name of the converter of `documents()`, which replaces it and can use its stored conversions.
 */
export const officeConverter: FileConverter = {
  name: "documents",
  takes: ({ mediaType }, { isReadable }) => !isReadable && OFFICE_TYPE.test(mediaType),
  async convert({ mediaType, size, open }, { signal }) {
    checkLimit("officeBytes", size);
    const { readOffice } = await import("../documents/office/read.ts");
    for await (const bytes of blocksOf({ mediaType, size, url: "" }, open, signal, size))
      return { mediaType: "text/plain", data: piecesOf(readOffice, bytes, signal) };
    return undefined;
  },
};
