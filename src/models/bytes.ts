export function base64Length(byteCount: number): number {
  return Math.ceil(byteCount / 3) * 4;
}

/** Reads a stream. Each piece is valid only until the next read. */
export interface ByteReader {
  read(): Promise<ReadableStreamReadResult<Uint8Array>>;
  /** Closes the stream, and ends a `read` that is waiting. */
  cancel(): void;
}

export function byteReader(stream: ReadableStream<Uint8Array>, bufferBytes: number): ByteReader {
  let source: { cancel(): Promise<void> };
  let read: ByteReader["read"];
  try {
    // Reading into one buffer takes all that has arrived at once, and on workerd allocates nothing.
    const reader = stream.getReader({ mode: "byob" });
    let buffer = new ArrayBuffer(bufferBytes);
    source = reader;
    read = async () => {
      const result = await reader.read(new Uint8Array(buffer));
      if (result.value) buffer = result.value.buffer;
      return result;
    };
  } catch {
    // Not every stream is a byte stream.
    const reader = stream.getReader();
    source = reader;
    read = () => reader.read();
  }
  return { read, cancel: () => void source.cancel().catch(() => {}) };
}
