import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath, URL } from "node:url";
import { App } from "./app.ts";
import { type Bundle, bundle, gzippedKb } from "./bundle.ts";
import { flags } from "./flags.ts";
import { measureCancel } from "./measure/cancel.ts";
import { measureCpu, measureLightCpu } from "./measure/cpu.ts";
import { measureCrowd } from "./measure/crowd.ts";
import { measureMcp } from "./measure/mcp.ts";
import { profile } from "./measure/profile.ts";
import { measureUsage } from "./measure/usage.ts";
import { measureWaits } from "./measure/waits.ts";
import { chart } from "./report/chart.ts";
import { profileTable, tables, wideTables } from "./report/tables.ts";
import { emptyResults, type Results } from "./results.ts";
import { readCatalog } from "./search/catalog.ts";
import { searchBillTable, searchCpuTable } from "./search/tables.ts";
import type { System, SystemId } from "./systems.ts";
import { measureTokens } from "./tokens/measure.ts";
import { talks } from "./tokens/talks.ts";
import { measurePath, type WideRow } from "./wide/measure.ts";
import type { Workload } from "./workloads.ts";

const resultsFile = new URL("results.json", import.meta.url);
const floorFile = new URL("floor.json", import.meta.url);
const chartFile = new URL("../docs/performance.svg", import.meta.url);

function progress(label: string): void {
  console.error(`[${Math.round(process.uptime())} s] ${label}`);
}

function systemsFor(workload: Workload): System[] {
  return flags.systems.filter(({ id, claude }) => id !== workload.without && (!claude || workload.claude));
}

const withoutClaude = (systems: System[]): System[] => systems.filter(({ claude }) => !claude);

function bundleOf(id: SystemId, minify: boolean): Promise<Bundle> {
  return id === "baseline" ? bundle("turnlog", { minify, checkout: flags.against }) : bundle(id, { minify });
}

const built = new Map<string, string>();

/** Built once, so that an edit during a run cannot mix two versions in one set of figures. */
async function codeOf(id: SystemId): Promise<string> {
  const code = built.get(id) ?? (await bundleOf(id, true)).code;
  built.set(id, code);
  return code;
}

/** Every measurement gets fresh processes, so that its figures do not depend on what ran before it. */
async function withApps<Result>(
  systems: System[],
  options: { metered?: boolean; inspector?: boolean },
  measure: (apps: App[]) => Promise<Result>,
): Promise<Result> {
  const apps: App[] = [];
  for (const system of systems) {
    const code = await codeOf(system.id);
    apps.push(await new App(system).start({ code, ...options }));
  }
  const result = await measure(apps);
  for (const app of apps) app.workerd.stop();
  return result;
}

async function measureAll(): Promise<Results> {
  const results = emptyResults();
  const wanted = (measure: string, label = ""): boolean => {
    if (flags.measures.has(measure)) progress(`${measure} ${label}`);
    return flags.measures.has(measure);
  };
  // The floor only runs the workloads: it cannot cancel a turn or show a stored one.
  const systems = withoutClaude(flags.systems).filter(({ id }) => id !== "floor");
  if (wanted("tokens")) for (const talk of talks) results.tokens.push(await measureTokens(talk));
  if (wanted("waits")) {
    const storing = systems.filter(({ id, hasObject }) => hasObject && id !== "limit");
    await withApps(storing, { metered: true }, async (apps) => {
      for (const app of apps) results.waits[app.system.id] = await measureWaits(app, flags.rounds ?? 3);
    });
  }
  for (const workload of flags.workloads) {
    const { id, title, maxRows } = workload;
    const own = systemsFor(workload);
    const rounds = flags.rounds ?? workload.rounds;
    const timing = wanted("cpu", id) ? await withApps(own, {}, (apps) => measureCpu(apps, workload, rounds)) : {};
    const lightCpuMs =
      workload.light && wanted("light", id)
        ? await withApps(own, {}, (apps) => measureLightCpu(apps, workload, flags.rounds ?? 15))
        : {};
    const usage = wanted("usage", id)
      ? await withApps(withoutClaude(own), { metered: true }, (apps) => measureUsage(apps, workload, rounds))
      : {};
    results.workloads.push({ id, title, maxRows, timing, lightCpuMs, usage });
  }
  if (wanted("bundle")) {
    for (const { id } of flags.systems) results.gzippedKb[id] = gzippedKb(await codeOf(id));
  }
  if (wanted("cancel")) {
    results.cancelMs = await withApps(systems, {}, (apps) => measureCancel(apps, flags.rounds ?? 20));
  }
  if (wanted("crowd")) {
    await withApps(systems, { inspector: true }, async (apps) => {
      for (const app of apps) results.crowd[app.system.id] = await measureCrowd(app);
    });
  }
  progress("done");
  return results;
}

async function profileAll(): Promise<void> {
  for (const workload of flags.workloads) {
    for (const system of systemsFor(workload)) {
      const { code, sourceMap } = await bundleOf(system.id, false);
      const app = await new App(system).start({ code, inspector: true });
      const functions = await profile(app, workload, flags.rounds ?? workload.rounds, sourceMap);
      app.workerd.stop();
      console.log(profileTable(`${system.title}: ${workload.title}`, functions));
    }
  }
}

function load(file: URL): Results {
  return JSON.parse(readFileSync(file, "utf8"));
}

function save(file: URL, results: Results): void {
  const rounded = (_key: string, value: unknown): unknown => (typeof value === "number" ? +value.toFixed(2) : value);
  writeFileSync(file, `${JSON.stringify(results, rounded, 2)}\n`);
  // The file is committed, so it has to pass the format check.
  const biome = fileURLToPath(new URL("../node_modules/.bin/biome", import.meta.url));
  execFileSync(biome, ["format", "--write", fileURLToPath(file)], { stdio: ["ignore", 2, 2] });
}

// Exiting is what stops the workerd processes and removes their files.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

if (flags.wide) {
  const { code } = await bundle("wide");
  const rows: WideRow[] = [];
  for (const path of flags.wide) {
    progress(path.id);
    rows.push(await measurePath(path, code, flags.rounds ?? path.rounds ?? 7));
  }
  console.log(wideTables(rows));
} else if (flags.search) {
  const catalog = readCatalog(flags.search);
  if (flags.measures.has("tokens")) console.log(await searchBillTable(catalog, progress));
  if (flags.measures.has("cpu")) console.log(await searchCpuTable(catalog, flags.rounds ?? 15, progress));
} else if (flags.scripts) {
  for (const { id, measure } of flags.scripts) {
    progress(id);
    console.log(await measure());
  }
} else if (flags.mcp) {
  console.log(await measureMcp(flags.rounds ?? 15));
} else if (flags.profile) {
  await profileAll();
} else if (flags.report) {
  const floor = load(floorFile);
  console.log(`${tables(floor)}\n${tables(load(resultsFile))}`);
  writeFileSync(chartFile, chart(floor));
} else {
  const results = await measureAll();
  console.log(tables(results));
  if (flags.whole) save(resultsFile, results);
  if (flags.floor) {
    save(floorFile, results);
    writeFileSync(chartFile, chart(load(floorFile)));
  }
}
