import { TurnlogError } from "../../common/error.ts";
import type { FileConverter, FileFacts } from "../../kernel/definition/converter.ts";
import type { Definition } from "../../kernel/definition/definition.ts";
import { isText } from "../../models/attachments.ts";
import { FileError } from "../../models/files.ts";

export type { ConvertedFile, FileConverter, FileFacts } from "../../kernel/definition/converter.ts";

/**
 * Adds a converter to an agent. The first converter that takes a file converts it.
 *
 * @example
 * const bundle: Bundle = (agent) => addFileConverter(definitionOf(agent), converter);
 */
export function addFileConverter({ converters }: Definition, converter: FileConverter): void {
  converters.set(converter.name, converter);
}

/** Whether a converter's error is about the file itself, so that another attempt would fail too. */
export function isRefusal(error: unknown): boolean {
  if (!(error instanceof Error) || error instanceof TurnlogError || error instanceof FileError) return false;
  return !("isTemporary" in error && error.isTemporary) && !["AbortError", "TimeoutError"].includes(error.name);
}

/** The converter that makes text of `file` for a model that reads nothing else. */
export function textConverterOf({ converters }: Definition, file: FileFacts): FileConverter | undefined {
  if (isText({ ...file, url: "" })) return undefined;
  return [...converters.values()].find((one) => one.takes(file, { model: { fileTypes: [] }, isReadable: false }));
}

/** Yields the text that a model could come to read for a document, without storing it. */
export async function* textOfDocument(
  converter: FileConverter,
  ...args: Parameters<FileConverter["convert"]>
): AsyncGenerator<string> {
  const made = await converter.convert(...args);
  if (!made || !isText({ ...made, url: "" })) return;
  const decoder = new TextDecoder();
  for await (const piece of made.data)
    yield (typeof piece === "string" ? piece : decoder.decode(piece, { stream: true })).replaceAll("\0", "");
}
