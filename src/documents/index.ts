// Word, Excel, PowerPoint and PDF files as text for a model.
export { documents } from "./bundle.ts";
export { DocumentError, type DocumentErrorCode } from "./error.ts";
export { DOCUMENT_LIMITS } from "./limits.ts";
export { type DocumentFile, isDocumentType, type ReadDocumentOptions, readDocument } from "./read.ts";
