// Bytes as text. `Buffer` is the one native converter that Workers and Node 22 both have.

declare const Buffer: {
  from(
    buffer: ArrayBufferLike,
    byteOffset?: number,
    length?: number,
  ): { toString(encoding: "base64" | "latin1"): string; write(text: string, encoding: "latin1"): number };
};

export function toBase64({ buffer, byteOffset, length }: Uint8Array): string {
  return Buffer.from(buffer, byteOffset, length).toString("base64");
}

/** One character for each byte. */
export function toLatin1({ buffer, byteOffset, length }: Uint8Array): string {
  return Buffer.from(buffer, byteOffset, length).toString("latin1");
}

/** One byte for each character, as in the text that `atob` returns. */
export function fromLatin1(text: string): Uint8Array {
  // A `Buffer` that is made from a short text shares its memory with other buffers.
  const bytes = new Uint8Array(text.length);
  Buffer.from(bytes.buffer).write(text, "latin1");
  return bytes;
}
