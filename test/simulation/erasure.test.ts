import { expect, test, vi } from "vitest";
import { sized } from "../support/long.ts";
import { killAtEveryWrite, SETUPS } from "../worker/object/erasure-kills.ts";
import { Conversation, Index, STEPS, Witness } from "../worker/object/erasure-worker.ts";
import { inVirtualTime, wait } from "./clock.ts";
import { simulatedEnv } from "./objects.ts";

vi.mock("cloudflare:workers", () => ({
  DurableObject: class {
    constructor(ctx, env) {
      Object.assign(this, { ctx, env });
    }
  },
  tracing: { getActiveSpan: () => undefined },
}));
// Node would take the length for a transformer.
vi.stubGlobal("FixedLengthStream", new Proxy(TransformStream, { construct: () => new TransformStream() }));

/** Past the watchdog and a few retries. */
const PATIENCE_MS = [0, 100, 1_000, 10_000, 60_000];

test.each(sized(["plain"], SETUPS))(
  "an erasure finishes by itself after a kill at any write: %s",
  { timeout: 120_000 },
  (setup) =>
    inVirtualTime(async (runUntilQuiet) => {
      const env = simulatedEnv({ CONVERSATION: Conversation, INDEX: Index, WITNESS: Witness });
      async function eventually(check, [waitMs, ...later] = PATIENCE_MS) {
        await wait(waitMs);
        return check().catch((error) => (later.length > 0 ? eventually(check, later) : Promise.reject(error)));
      }
      let isOver = false;
      const run = killAtEveryWrite({ step: (name, ...args) => STEPS[name](env, ...args), eventually }, setup);
      run.finally(() => (isOver = true)).catch(() => {});
      while (!isOver) await runUntilQuiet(() => isOver, Infinity);
      const kills = await run;
      console.log(`${setup}: ${kills} kills`);
      expect(kills).toBeGreaterThanOrEqual(2);
    }),
);
