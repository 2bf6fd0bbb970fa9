// Reads rows from the text of a CSV file or of a workbook.

export { looksLikeTable } from "./detect.ts";
export { TableError } from "./error.ts";
export type { Row } from "./header.ts";
export { linesOf } from "./lines.ts";
export { type RowsOptions, rowsOf } from "./rows.ts";
