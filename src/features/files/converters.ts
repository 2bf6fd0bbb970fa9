import type { FileConverter } from "../../kernel/definition/converter.ts";
import type { Definition } from "../../kernel/definition/definition.ts";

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
