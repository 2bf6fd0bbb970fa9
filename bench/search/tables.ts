// Runs the measures of tool search, and gives their tables.
import { bundle } from "../bundle.ts";
import { figure } from "../report/format.ts";
import { markdown } from "../report/tables.ts";
import { measureManyTools, scenarios } from "../tokens/many-tools.ts";
import { workloads } from "../workloads.ts";
import type { Catalog } from "./catalog.ts";
import { measureSearches, measureSetup, setups } from "./cpu.ts";

type Progress = (label: string) => void;

export async function searchBillTable(catalog: Catalog, progress: Progress): Promise<string> {
  const rows: string[][] = [];
  let titles: string[] = [];
  for (const scenario of scenarios) {
    progress(scenario.title);
    const { turnlog = Number.NaN, ...others } = await measureManyTools(catalog, scenario);
    const thousands = (tokens: number): string => figure(tokens / 1_000, 0);
    const cells = Object.values(others).map((tokens) => `${thousands(tokens)} (${(turnlog / tokens).toFixed(2)})`);
    rows.push([scenario.title, thousands(turnlog), ...cells]);
    titles = Object.keys(others);
  }
  return markdown(["Thousands of input tokens (turnlog's share)", "turnlog", ...titles], rows);
}

export async function searchCpuTable(catalog: Catalog, rounds: number, progress: Progress): Promise<string> {
  const { code } = await bundle("search");
  const rows: string[][] = [];
  const measured = workloads.filter(({ id }) => id === "new" || id === "next");
  for (const setup of setups) {
    const title = `${figure(setup.count)}, ${setup.given}`;
    progress(title);
    const cells: string[] = [];
    const addedRows: number[] = [];
    for (const workload of measured) {
      const { timing, usage } = await measureSetup(catalog, code, setup, workload, rounds);
      const [plainMs = Number.NaN, ms = Number.NaN] = [timing.baseline?.cpuMs, timing.turnlog?.cpuMs];
      cells.push(`${(ms / plainMs).toFixed(2)} (${ms.toFixed(1)} ms)`);
      addedRows.push(Number(usage.turnlog?.rowsWritten) - Number(usage.baseline?.rowsWritten));
    }
    const { firstMs, laterMs } = await measureSearches(catalog, code, setup);
    rows.push([
      title,
      ...cells,
      figure(Math.max(...addedRows)),
      `${figure(firstMs, 0)} ms`,
      `${figure(laterMs, 0)} ms`,
    ]);
  }
  return markdown(
    ["Deferred tools", "New conversation", "Next turn", "More rows", "First search", "Later search"],
    rows,
  );
}
