import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import type { App } from "../app.ts";
import type { BySystem, Usage } from "../results.ts";
import type { Workload } from "../workloads.ts";
import { eachApp, median } from "./rounds.ts";

/**
 * Reads the meter once no request, timer or alarm is left, so that a turn pays for whatever it leaves behind. Until the
 * next reading, a write takes `confirmMs` to be confirmed.
 */
export async function readWhenIdle(app: App, confirmMs = 0): Promise<Usage> {
  const deadline = Date.now() + 60_000;
  for (;;) {
    await app.workerd.settle(20);
    const response = await fetch(`${app.workerd.url}/meter?confirmMs=${confirmMs}`);
    const { totals, idle } = await response.json<{ totals: Usage; idle: boolean }>();
    if (idle) return totals;
    assert(Date.now() < deadline, `${app.system.title} still has a request, timer or alarm a minute after its turn`);
    await setTimeout(100);
  }
}

/** What one turn adds to the bill, as the median of up to three, or of one if it is slow. The apps must be metered. */
export async function measureUsage(apps: App[], workload: Workload, rounds: number): Promise<BySystem<Usage>> {
  const usage: BySystem<Usage> = {};
  await eachApp(apps, workload, async (app) => {
    const samples: { before: Usage; after: Usage }[] = [];
    while (samples.length < Math.min(rounds, workload.slow ? 1 : 3)) {
      const action = await workload.prepare(app, true);
      const before = await readWhenIdle(app);
      await action();
      samples.push({ before, after: await readWhenIdle(app) });
    }
    const added = (key: keyof Usage): number => median(samples.map(({ before, after }) => after[key] - before[key]));
    usage[app.system.id] = {
      rowsWritten: added("rowsWritten"),
      bytesWritten: added("bytesWritten"),
      rowsRead: added("rowsRead"),
      workerRequests: added("workerRequests"),
      objectRequests: added("objectRequests"),
      awakeMs: added("awakeMs"),
    };
  });
  return usage;
}
