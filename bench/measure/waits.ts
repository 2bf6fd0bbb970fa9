import { once } from "node:events";
import type { App } from "../app.ts";
import { providerEvents } from "../provider.ts";
import type { Waits } from "../results.ts";
import { median } from "./rounds.ts";
import { readWhenIdle } from "./usage.ts";

const CONFIRM_MS = 100;
/** Longer than a confirmation, as a real model's first token is. So a commit made while it thinks is no wait. */
const THINK_MS = 150;

/** The times of a second turn of five read-only steps, where a write takes `confirmMs` to be confirmed. */
async function timeTurn(app: App, confirmMs: number): Promise<Waits> {
  const conversation = app.conversation();
  await conversation.turn({ deltas: 20 });
  await readWhenIdle(app, confirmMs);
  const sentAt = performance.now();
  const elapsed = (): number => performance.now() - sentAt;
  const [beforeModel, inTurn] = await Promise.all([
    once(providerEvents, "request").then(elapsed),
    conversation.turn({ deltas: 20, toolSteps: 5, thinkMs: THINK_MS }).then(elapsed),
  ]);
  await readWhenIdle(app);
  return { beforeModel, inTurn };
}

/** Counts waits for storage by making each one slow: the time that is added, over that of one. The app is metered. */
export async function measureWaits(app: App, rounds: number): Promise<Waits> {
  await app.warmUp(8);
  const pairs: [Waits, Waits][] = [];
  while (pairs.length < rounds) pairs.push([await timeTurn(app, 0), await timeTurn(app, CONFIRM_MS)]);
  const count = (key: keyof Waits): number =>
    Math.max(0, median(pairs.map(([quick, slow]) => slow[key] - quick[key])) / CONFIRM_MS);
  return { beforeModel: count("beforeModel"), inTurn: count("inTurn") };
}
