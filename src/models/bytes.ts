export function base64Length(byteCount: number): number {
  return Math.ceil(byteCount / 3) * 4;
}

/** Reads a stream of bytes. Each chunk is valid only until the next read, because the buffer is reused. */
export interface ByteReader {
  read(): Promise<ReadableStreamReadResult<Uint8Array>>;
  /** Cancels the stream, which also ends a pending `read`. */
  cancel(): void;
}

export function byteReader(stream: ReadableStream<Uint8Array>, bufferBytes: number): ByteReader {
  let source: { cancel(): Promise<void> };
  let read: ByteReader["read"];
  try {
    // A BYOB reader returns everything that has arrived in one read, and on workerd it allocates nothing.
    const reader = stream.getReader({ mode: "byob" });
    let buffer = new ArrayBuffer(bufferBytes);
    source = reader;
    read = async () => {
      const result = await reader.read(new Uint8Array(buffer));
      if (result.value) buffer = result.value.buffer;
      return result;
    };
  } catch {
    // Only byte streams support a BYOB reader.
    const reader = stream.getReader();
    source = reader;
    read = () => reader.read();
  }
  return { read, cancel: () => void source.cancel().catch(() => {}) };
}
