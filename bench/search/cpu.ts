// What deferred tools add to the CPU and the rows of a turn.
import assert from "node:assert/strict";
import { App } from "../app.ts";
import { measureCpu } from "../measure/cpu.ts";
import { measureUsage } from "../measure/usage.ts";
import type { BySystem, Timing, Usage } from "../results.ts";
import { type SystemId, systems } from "../systems.ts";
import type { Workload } from "../workloads.ts";
import type { Catalog } from "./catalog.ts";

/** `given` is one of the ways that `workers/search.ts` knows. */
export interface Setup {
  count: number;
  given: string;
}

export const setups: Setup[] = ["array", "function", "new objects", "hook"].flatMap((given) =>
  [500, 5_000].map((count) => ({ count, given })),
);

/** Beyond the catalog's size, its tools are repeated under other servers' names. */
function definitionsOf({ tools }: Catalog, count: number): object[] {
  const copies = Array.from({ length: Math.ceil(count / tools.length) }, (_, copy) =>
    tools.map(({ id, description, inputSchema }) => ({
      name: `${copy || ""}${id}`,
      description: description ?? "",
      schema: inputSchema,
    })),
  );
  return copies.flat().slice(0, count);
}

const SEARCH_TURNS = 20;

function start(
  id: SystemId,
  catalog: Catalog,
  code: string,
  { count, given }: Setup,
  mode?: "metered" | "searches",
): Promise<App> {
  const system = systems.find((each) => each.id === id);
  assert(system);
  const setup = JSON.stringify({ definitions: definitionsOf(catalog, count), given, searches: mode === "searches" });
  const defined = `globalThis.SETUP = JSON.parse(${JSON.stringify(setup)});${code}`;
  return new App(system).start({ code: defined, metered: mode === "metered" });
}

/** Measures turns with no search. `turnlog` has the deferred tools, and `baseline` is the same worker without them. */
export async function measureSetup(
  catalog: Catalog,
  code: string,
  setup: Setup,
  workload: Workload,
  rounds: number,
): Promise<{ timing: BySystem<Timing>; usage: BySystem<Usage> }> {
  const withApps = async <Result>(
    measure: (apps: App[], workload: Workload, rounds: number) => Promise<Result>,
    mode?: "metered",
  ): Promise<Result> => {
    const apps = [
      await start("baseline", catalog, code, { ...setup, count: 0 }, mode),
      await start("turnlog", catalog, code, setup, mode),
    ];
    const result = await measure(apps, workload, rounds);
    for (const app of apps) app.workerd.stop();
    return result;
  };
  return { timing: await withApps(measureCpu), usage: await withApps(measureUsage, "metered") };
}

/** The CPU of new conversations whose turn makes one search: the isolate's first, which builds the index, and later ones. */
export async function measureSearches(
  catalog: Catalog,
  code: string,
  setup: Setup,
): Promise<{ firstMs: number; laterMs: number }> {
  const app = await start("turnlog", catalog, code, setup, "searches");
  await app.warmUp();
  const meanMs = async (turns: number): Promise<number> => {
    const before = app.workerd.cpuMs();
    for (let turn = 0; turn < turns; turn++) await app.conversation().turn({ deltas: 20, contextWindow: 128_000 });
    await app.workerd.settle(50);
    return (app.workerd.cpuMs() - before) / turns;
  };
  const times = { firstMs: await meanMs(1), laterMs: await meanMs(SEARCH_TURNS) };
  app.workerd.stop();
  return times;
}
