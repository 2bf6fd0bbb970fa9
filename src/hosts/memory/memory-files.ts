import type { FileStore } from "../../kernel/host.ts";

/** A file store that lasts as long as it is referenced. */
export class MemoryFiles implements FileStore {
  readonly #files = new Map<string, Blob>();

  async write(id: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
    const parts: Blob[] = [];
    for await (const chunk of chunks) parts.push(new Blob([chunk]));
    this.#files.set(id, new Blob(parts));
  }

  async read(id: string): Promise<ReadableStream<Uint8Array> | undefined> {
    return this.#files.get(id)?.stream();
  }

  async delete(id: string): Promise<void> {
    this.#files.delete(id);
  }
}
