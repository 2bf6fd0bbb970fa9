import assert from "node:assert/strict";
import type { App } from "../app.ts";
import { inspect } from "../inspector.ts";
import { providerEvents } from "../provider.ts";
import type { Crowd } from "../results.ts";
import { liveHeapKb } from "./heap.ts";

const conversations = 500;

/**
 * Streams 500 conversations at once. The provider pauses each reply halfway until all have begun, and memory is read
 * in that pause. A conversation is complete if its streamed text and its stored text are both right.
 */
export async function measureCrowd(app: App): Promise<Crowd> {
  await app.warmUp();
  const inspector = await inspect(app.workerd.inspectorUrl);
  const memory = async (): Promise<{ heapKb: number; residentKb: number }> => ({
    heapKb: await liveHeapKb(app, inspector),
    residentKb: app.workerd.residentKb(),
  });

  const before = await memory();
  const turns: Promise<void>[] = [];
  const failures: unknown[] = [];
  const begin = (): Promise<unknown> =>
    new Promise((begun) => {
      const conversation = app.conversation();
      const check = async (): Promise<void> => {
        const { text } = await conversation.turn({ deltas: 40, gapMs: 10, pause: true }, begun);
        if (conversation.client.stored) assert.equal(await conversation.client.stored(), text);
      };
      turns.push(check().catch((error) => begun(failures.push(error))));
    });
  await Promise.all(Array.from({ length: conversations }, begin));
  const during = await memory();
  providerEvents.emit("resume");
  await Promise.all(turns);
  if (failures.length > 0) console.error(`${app.system.title}, first of ${failures.length} failures:`, failures[0]);
  return {
    conversations,
    complete: conversations - failures.length,
    heapKbEach: (during.heapKb - before.heapKb) / conversations,
    residentKbEach: (during.residentKb - before.residentKb) / conversations,
  };
}
