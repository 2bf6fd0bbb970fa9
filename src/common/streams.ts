import { abortable } from "./async.ts";

/**
 * Writes all of `body` to `destination`, which it leaves open. It rejects as soon as `signal` aborts, also while
 * either side is silent. Without a signal the runtime moves the bytes, which costs no CPU time.
 */
export async function copyStream(
  body: ReadableStream<Uint8Array>,
  destination: WritableStream<Uint8Array>,
  signal: AbortSignal | undefined,
): Promise<void> {
  if (!signal) return body.pipeTo(destination, { preventClose: true, preventAbort: true });
  // With the body of an object's response as its source, workerd's `pipeTo` does not stop for a signal.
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
