import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import type { App } from "../app.ts";
import { providerEvents } from "../provider.ts";
import type { BySystem } from "../results.ts";
import type { Script } from "../script.ts";
import { median } from "./rounds.ts";

const patienceMs = 1000;

async function cancelOnce(app: App, round: number): Promise<number> {
  const conversation = app.conversation();
  // The turn rejects when it is cancelled, which by then changes nothing.
  const { tag } = await new Promise<Script>((resolve, reject) => {
    conversation.turn({ deltas: 150, gapMs: 10 }, resolve).catch(reject);
  });
  // A system may notice a cancel only with the next delta, so the rounds spread their cancels over the gap.
  await setTimeout(50 + ((round * 3) % 10));
  const cancelledAt = performance.now();
  const closed = once(providerEvents, `close ${tag}`, { signal: AbortSignal.timeout(patienceMs) }).then(
    () => performance.now() - cancelledAt,
    () => Number.POSITIVE_INFINITY,
  );
  const [latencyMs] = await Promise.all([closed, conversation.client.cancel()]);
  await app.workerd.settle(20);
  return latencyMs;
}

/** Milliseconds from a client's cancel until the provider sees its connection close; null if not within a second. */
export async function measureCancel(apps: App[], rounds: number): Promise<BySystem<number | null>> {
  const samples = new Map(apps.map((app): [App, number[]] => [app, []]));
  const warmUpRounds = 3;
  for (const app of apps) await app.warmUp();
  for (let round = 0; round < warmUpRounds + rounds; round++) {
    for (const [app, own] of samples) own.push(await cancelOnce(app, round));
  }
  const latencies: BySystem<number | null> = {};
  for (const [app, own] of samples) {
    const latencyMs = median(own.slice(warmUpRounds));
    latencies[app.system.id] = Number.isFinite(latencyMs) ? latencyMs : null;
  }
  return latencies;
}
