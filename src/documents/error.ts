/** Why a document cannot be read. `no_text` is a scan, or a file that holds only pictures. */
export type DocumentErrorCode = "locked" | "broken" | "old_format" | "unsupported" | "too_large" | "no_text";

/** A document cannot be read. The message gives the reason in words for a person, and quotes nothing from the file. */
export class DocumentError extends Error {
  override readonly name = "DocumentError";
  readonly code: DocumentErrorCode;

  constructor(code: DocumentErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function broken(cause?: unknown): DocumentError {
  return new DocumentError("broken", "The file is damaged or incomplete. Save it again, and send the new copy.", {
    cause,
  });
}

export function locked(): DocumentError {
  return new DocumentError("locked", "The file is locked with a password. Send a copy without the password.");
}

export function unsupported(): DocumentError {
  return new DocumentError("unsupported", "The file is not a .docx, .xlsx, .pptx or PDF. Save it as one of those.");
}
