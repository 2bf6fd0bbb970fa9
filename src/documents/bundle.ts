import { type Bundle, definitionOf } from "../agent/agent.ts";
import { addFileConverter, type FileConverter } from "../features/files/converters.ts";
import { blocksOf } from "../models/files.ts";
import { checkLimit } from "./limits.ts";
import { isDocumentType, readDocument } from "./read.ts";

const converter: FileConverter = {
  name: "documents",
  takes: ({ mediaType }, { isReadable }) => !isReadable && isDocumentType(mediaType),
  async convert({ mediaType, size, open }, { signal }) {
    checkLimit(mediaType === "application/pdf" ? "pdfBytes" : "officeBytes", size);
    // The file is read as one block of its known size, so its bytes are in memory only once.
    for await (const bytes of blocksOf({ mediaType, size, url: "" }, open, signal, size))
      return { mediaType: "text/plain", data: readDocument({ mediaType, bytes }, { signal }) };
    return undefined;
  },
};

/**
 * Lets the model read .docx, .xlsx and .pptx files as text, and a PDF too if the model cannot take the PDF itself.
 * Clients and tools still get the original.
 *
 * @example
 * agent.use(documents());
 */
export function documents(): Bundle {
  return (agent) => addFileConverter(definitionOf(agent), converter);
}
