/** Rows cannot be read from a text. The message says why, and is safe to show to a user or a model. */
export class TableError extends Error {
  override readonly name = "TableError";
}
