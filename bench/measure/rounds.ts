import type { App } from "../app.ts";
import type { Action, Workload } from "../workloads.ts";

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return ((sorted[(sorted.length - 1) >> 1] ?? Number.NaN) + (sorted[sorted.length >> 1] ?? Number.NaN)) / 2;
}

/** Visits each app: one after another, or all together if the workload is slow. */
export async function eachApp(apps: App[], workload: Workload, visit: (app: App) => Promise<void>): Promise<void> {
  if (workload.slow) await Promise.all(apps.map(visit));
  else for (const app of apps) await visit(app);
}

/** Sets up the actions of one round. */
export async function prepareRound(app: App, workload: Workload): Promise<Action[]> {
  const actions: Action[] = [];
  while (actions.length < workload.actionsPerRound) actions.push(await workload.prepare(app, false));
  await app.workerd.settle(30);
  return actions;
}

/** Warms an app up, on the common paths and then on the workload's own. */
export async function warmUp(app: App, workload: Workload): Promise<void> {
  await app.warmUp();
  if (!workload.slow) for (const action of await prepareRound(app, workload)) await action();
}
