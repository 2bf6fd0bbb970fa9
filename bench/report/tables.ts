import type { SelfTime } from "../measure/profile.ts";
import type { Results, WorkloadResult } from "../results.ts";
import { type SystemId, systems } from "../systems.ts";
import type { WideRow } from "../wide/measure.ts";
import { costOfMillion } from "./cost.ts";
import { figure } from "./format.ts";

interface Row {
  title: string;
  cell(system: SystemId): string | undefined;
  /** Left out unless the run has the figures to judge it. */
  target?: string;
}

function markdown(head: string[], rows: string[][]): string {
  return `${[head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n")}\n`;
}

/** A table with a column for each system. Rows and columns that the run did not measure are left out. */
function table(title: string, all: Row[]): string {
  const has = (row: Row, id: SystemId): boolean => (row.cell(id) ?? "–") !== "–";
  const rows = all.filter((row) => systems.some(({ id }) => has(row, id)));
  if (rows.length === 0) return "";
  const columns = systems.filter(({ id }) => rows.some((row) => has(row, id)));
  const targets = rows.some((row) => row.target);
  return markdown(
    [title, ...columns.map((system) => system.title), ...(targets ? ["Target"] : [])],
    rows.map((row) => [
      row.title,
      ...columns.map(({ id }) => row.cell(id) ?? "–"),
      ...(targets ? [row.target ?? "–"] : []),
    ]),
  );
}

function verdict(target: string, met: boolean): string {
  return `${target}: ${met ? "met" : "**missed**"}`;
}

function cpuRow({ title, target, timing }: WorkloadResult): Row {
  const row: Row = { title, cell: (id) => figure(timing[id]?.cpuMs) };
  if (!target || !timing.turnlog || !timing.agents) return row;
  // Rounded down, so that a near miss never prints as the target.
  const times = Math.floor((10 * timing.agents.cpuMs) / timing.turnlog.cpuMs) / 10;
  return { ...row, target: `${verdict(`${target.timesLess}× less`, times >= target.timesLess)} (${times}×)` };
}

function firstTokenRow({ title, timing }: WorkloadResult): Row {
  const { turnlog, agents } = timing;
  return {
    title,
    cell: (id) => figure(timing[id]?.firstTokenMs || undefined),
    target: turnlog && agents && verdict("no later", turnlog.firstTokenMs <= agents.firstTokenMs),
  };
}

function writesRow({ title, target, usage }: WorkloadResult): Row {
  const row: Row = { title, cell: (id) => figure(usage[id]?.rowsWritten) };
  if (!target?.rows || !usage.turnlog) return row;
  return { ...row, target: verdict(`at most ${target.rows}`, usage.turnlog.rowsWritten <= target.rows) };
}

function requestsRow({ title, usage }: WorkloadResult): Row {
  return {
    title,
    cell: (id) => usage[id] && `${figure(usage[id].workerRequests)} + ${figure(usage[id].objectRequests, 2)}`,
  };
}

function awakeRow({ title, usage }: WorkloadResult): Row {
  return { title, cell: (id) => figure(usage[id]?.awakeMs) };
}

function costRow({ title, timing, usage }: WorkloadResult): Row {
  return { title, cell: (id) => usage[id] && timing[id] && costOfMillion(id, usage[id], timing[id].cpuMs).toFixed(2) };
}

function bundleRow({ gzippedKb }: Results): Row {
  const row: Row = { title: "minimal app, gzipped, KB", cell: (id) => figure(gzippedKb[id]) };
  if (!gzippedKb.turnlog || !gzippedKb.agents) return row;
  const percent = Math.ceil((100 * gzippedKb.turnlog) / gzippedKb.agents);
  return { ...row, target: `${verdict("at most 40%", percent <= 40)} (${percent}%)` };
}

function cancelRow({ cancelMs }: Results): Row {
  const { turnlog, agents } = cancelMs;
  const row: Row = {
    title: "cancel until the provider's connection closes, ms",
    cell: (id) => (cancelMs[id] === null ? "over 1,000" : figure(cancelMs[id])),
  };
  if (turnlog === undefined || agents === undefined) return row;
  // Compared as printed, so that a tie is not called a win.
  const tenths = (ms: number | null): number => Math.round(10 * (ms ?? Infinity));
  return { ...row, target: verdict("sooner", tenths(turnlog) < tenths(agents)) };
}

function crowdRows({ crowd }: Results): Row[] {
  return [
    {
      title: "conversations streaming at once, complete",
      cell: (id) => crowd[id] && `${crowd[id].complete} of ${crowd[id].conversations}`,
      target: crowd.turnlog && verdict("all", crowd.turnlog.complete === crowd.turnlog.conversations),
    },
    { title: "JavaScript heap for each, KB", cell: (id) => figure(crowd[id]?.heapKbEach) },
    { title: "process memory for each, KB", cell: (id) => figure(crowd[id]?.residentKbEach) },
  ];
}

/** The results as Markdown. Targets are turnlog's, and relative ones are against the Agents SDK in the same run. */
export function tables(results: Results): string {
  const { workloads } = results;
  const versions = Object.entries(results.versions).map((entry) => entry.join(" "));
  return [
    `${results.date}; ${results.hardware}; compatibility date ${results.compatibilityDate}; ${versions.join(", ")}\n`,
    table("CPU per turn, ms", workloads.map(cpuRow)),
    table("First token, ms", workloads.map(firstTokenRow)),
    table("Rows written per turn", workloads.map(writesRow)),
    table("Requests per turn, Worker + object", workloads.map(requestsRow)),
    table("Object awake per turn, ms", workloads.map(awakeRow)),
    table("A million turns, $", workloads.map(costRow)),
    table("Other measures", [bundleRow(results), cancelRow(results), ...crowdRows(results)]),
  ]
    .filter(Boolean)
    .join("\n");
}

/** The wide paths as Markdown: their CPU, and what some of them say of memory. */
export function wideTables(rows: WideRow[]): string {
  const cpu = rows.map(({ title, small, large }) => [
    title,
    ...[small, large].flatMap(({ size, cpuMs }) => [figure(size), figure(cpuMs)]),
    `${figure(large.cpuMs / small.cpuMs)}×`,
  ]);
  const memory = rows.flatMap(({ small, large }) =>
    Object.keys(small.memory).map((title) => [
      title,
      ...[small, large].flatMap(({ size, memory }) => [figure(size), figure(memory[title])]),
    ]),
  );
  const tables = [markdown(["Path", "Size", "CPU, ms", "Size", "CPU, ms", "Growth"], cpu)];
  if (memory.length > 0) tables.push(markdown(["Memory", "Size", "Used", "Size", "Used"], memory));
  return tables.join("\n");
}

/** The top of a profile as Markdown. */
export function profileTable(title: string, functions: SelfTime[]): string {
  return markdown(
    ["Self time", title],
    functions.slice(0, 30).map(({ name, share }) => [`${(100 * share).toFixed(1)}%`, name]),
  );
}
