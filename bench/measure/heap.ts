import type { App } from "../app.ts";
import type { Inspector } from "../inspector.ts";

/** The JavaScript heap that is left after a full collection. */
export async function liveHeapKb(app: App, inspector: Inspector): Promise<number> {
  await app.workerd.settle(50);
  const collected = inspector("HeapProfiler.collectGarbage");
  // workerd collects only once it has run something more, so give it a turn after the request has arrived.
  await inspector("Runtime.getHeapUsage");
  await app.conversation("nudge").turn({ deltas: 1 });
  await collected;
  const { usedSize } = await inspector<{ usedSize: number }>("Runtime.getHeapUsage");
  return usedSize / 1024;
}
