import type { Model } from "../../models/model.ts";
import type { ToolCall } from "../events/values.ts";

/** A stored file, as a converter sees it. */
export interface FileFacts {
  /** The type that the file's bytes show. */
  mediaType: string;
  name?: string;
  size: number;
  /** An image's size in pixels, if its header gives that. */
  width?: number;
  height?: number;
}

/** What the model reads in place of a file. Strings are stored as UTF-8. */
export interface ConvertedFile {
  mediaType: string;
  data: ReadableStream<Uint8Array> | AsyncIterable<Uint8Array | string>;
}

/** Makes the form of a file that a model reads. Clients and tools still get the original. */
export interface FileConverter {
  /** The outcome is stored under this name, so each file is converted once. */
  name: string;
  /** Whether to convert this file for this model. `isReadable` says whether the model could take the original. */
  takes(file: FileFacts, target: { model: Pick<Model, "fileTypes">; isReadable: boolean }): boolean;
  /**
   * Resolves to nothing if the original will do. If this function or its `data` throws, the error's message is shown to
   * the model and to the user as the reason. The error has `isTemporary: true` if it is not about the file itself.
   * Each call of `open` reads the file from its start.
   */
  convert(
    file: FileFacts & { open(): Promise<ReadableStream<Uint8Array>> },
    options: { signal: AbortSignal },
  ): Promise<ConvertedFile | undefined>;
}

/** Makes the short descriptions that a model reads in place of large data, which it can reach in another way. */
export interface Previews {
  /**
   * Returns a preview to show in place of `text`, which the model would read for a result, or nothing to keep `text`.
   * `isString` says that the tool returned `text` itself, and not a value that was turned into text.
   */
  ofResult?(text: string, toolCall: ToolCall, isString: boolean): string | undefined;
  /** Is given a text file, or the text that another converter has made of a file. */
  ofText?: FileConverter;
}
