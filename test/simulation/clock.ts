import { createHash } from "node:crypto";
import { setImmediate } from "node:timers/promises";

/** Runs `work` with virtual time and no real concurrency, so that one script always gives one history. */
export async function inVirtualTime<T>(
  work: (runUntilQuiet: (isOver?: () => boolean, maxRings?: number) => Promise<void>) => Promise<T>,
): Promise<T> {
  const timers = new Map<number, { at: number; ring: () => void }>();
  let now = 1_800_000_000_000;
  let lastId = 0;
  const replacements = [
    [
      globalThis,
      "setTimeout",
      (ring: () => void, delayMs = 0) => timers.set(++lastId, { at: now + Math.max(0, delayMs), ring }) && lastId,
    ],
    [globalThis, "clearTimeout", (id: number) => timers.delete(id)],
    [Date, "now", () => Math.floor(now)],
    [Math, "random", () => 0.5],
    [console, "error", () => {}],
    [
      crypto.subtle,
      "digest",
      async (_: string, bytes: Uint8Array) => Uint8Array.from(createHash("sha256").update(bytes).digest()).buffer,
    ],
  ] as const;
  const originals = replacements.map(([owner, name]) => Reflect.get(owner, name));
  for (const [owner, name, value] of replacements) Reflect.set(owner, name, value);

  async function runUntilQuiet(isOver = () => false, maxRings = 10_000) {
    for (let rings = 0; rings < maxRings; rings++) {
      await setImmediate();
      const [next] = [...timers].sort(([, a], [, b]) => a.at - b.at);
      if (!next || isOver()) return;
      timers.delete(next[0]);
      now = Math.max(now, next[1].at);
      next[1].ring();
    }
    throw new Error("The conversation never came to rest.");
  }

  try {
    return await work(runUntilQuiet);
  } finally {
    for (const [index, [owner, name]] of replacements.entries()) Reflect.set(owner, name, originals[index]);
  }
}

export const wait = (delayMs: number) => new Promise((resolve) => setTimeout(resolve, delayMs));
