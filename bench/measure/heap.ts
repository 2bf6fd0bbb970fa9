import type { App } from "../app.ts";
import type { Inspector } from "../inspector.ts";

/** The JavaScript heap, with the buffers and strings that it keeps outside, that is left after a full collection. */
export async function liveHeapKb(app: App, inspector: Inspector): Promise<number> {
  await app.workerd.settle(50);
  const collected = inspector("HeapProfiler.collectGarbage");
  // workerd collects only once it has run something more, so give it a turn after the request has arrived.
  await inspector("Runtime.getHeapUsage");
  await app.conversation("nudge").turn({ deltas: 1 });
  await collected;
  const usage = await inspector<{ usedSize: number; backingStorageSize: number }>("Runtime.getHeapUsage");
  return (usage.usedSize + usage.backingStorageSize) / 1024;
}
