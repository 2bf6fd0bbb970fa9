import { abortable } from "./async.ts";

/**
 * Writes all of `body` to `destination`, and leaves `destination` open. Rejects as soon as `signal` aborts, even while
 * a read or a write is pending. Without a signal the runtime copies the bytes itself, which costs no CPU time.
 */
export async function copyStream(
  body: ReadableStream<Uint8Array>,
  destination: WritableStream<Uint8Array>,
  signal: AbortSignal | undefined,
): Promise<void> {
  if (!signal) return body.pipeTo(destination, { preventClose: true, preventAbort: true });
  // workerd's `pipeTo` ignores its signal when the source is the body of a Durable Object's response.
  const [reader, writer] = [body.getReader(), destination.getWriter()];
  const copy = async (): Promise<void> => {
    for (let next = await reader.read(); !next.done && !signal.aborted; next = await reader.read())
      await writer.write(next.value);
  };
  try {
    await abortable(copy(), signal);
  } finally {
    reader.cancel().catch(() => {});
    writer.releaseLock();
  }
}
