import { TARGET_KB } from "../bundle.ts";
import type { SelfTime } from "../measure/profile.ts";
import type { Results, TokenBill, Waits, WorkloadResult } from "../results.ts";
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

export function markdown(head: string[], rows: string[][]): string {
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

export function verdict(target: string, met: boolean): string {
  return `${target}: ${met ? "met" : "**missed**"}`;
}

/** turnlog's CPU may be at most `times` that of the system `of`. */
const CPU_TARGET = { ours: "turnlog", times: 1.5, of: "floor", name: "the floor" } as const;
const CLAUDE_CPU_TARGET = { ours: "turnlog-claude", times: 0.5, of: "ai-sdk-claude", name: "the AI SDK" } as const;

/** With `claude`, the systems that ask Claude. Otherwise the rest. */
function cpuTable(
  title: string,
  workloads: WorkloadResult[],
  cpuOf: (workload: WorkloadResult, id: SystemId) => number | undefined,
  claude = false,
): string {
  const shown = new Set(systems.filter((system) => !!system.claude === claude).map(({ id }) => id));
  const rows = workloads.map((workload): Row => {
    const cell = (id: SystemId): string | undefined => (shown.has(id) ? figure(cpuOf(workload, id)) : undefined);
    const { ours, times, of, name } = claude ? CLAUDE_CPU_TARGET : CPU_TARGET;
    const [ourMs, theirMs] = [cpuOf(workload, ours), cpuOf(workload, of)];
    if (!ourMs || !theirMs) return { title: workload.title, cell };
    // Rounded up, so that a near miss never prints as the target.
    const ratio = Math.ceil((100 * ourMs) / theirMs) / 100;
    return { title: workload.title, cell, target: `${verdict(`${times}× ${name}`, ratio <= times)} (${ratio}×)` };
  });
  return table(title, rows);
}

function tokensTable(bills: TokenBill[]): string {
  if (!bills[0]) return "";
  return markdown(
    ["Simulated bill of input tokens, times the least", "Least, tokens", ...Object.keys(bills[0].billed), "Target"],
    bills.map(({ title, target, least, billed }) => [
      title,
      figure(least),
      ...Object.values(billed).map((tokens) => (tokens / least).toFixed(2)),
      verdict(`at most ${target}`, (billed.turnlog ?? Infinity) <= target * least),
    ]),
  );
}

function waitsRow({ waits }: Results, key: keyof Waits, title: string, most: number): Row {
  return {
    title,
    cell: (id) => figure(waits[id]?.[key], 0),
    target: waits.turnlog && verdict(`at most ${most}`, Math.round(waits.turnlog[key]) <= most),
  };
}

function firstTokenRow({ title, timing }: WorkloadResult): Row {
  const { turnlog, agents } = timing;
  return {
    title,
    cell: (id) => figure(timing[id]?.firstTokenMs || undefined),
    target: turnlog && agents && verdict("no later", turnlog.firstTokenMs <= agents.firstTokenMs),
  };
}

function writesRow({ title, maxRows, usage }: WorkloadResult): Row {
  const row: Row = { title, cell: (id) => figure(usage[id]?.rowsWritten) };
  if (!maxRows || !usage.turnlog) return row;
  return { ...row, target: verdict(`at most ${maxRows}`, usage.turnlog.rowsWritten <= maxRows) };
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
  return gzippedKb.turnlog ? { ...row, target: verdict(`at most ${TARGET_KB}`, gzippedKb.turnlog <= TARGET_KB) } : row;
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

/** The results as Markdown. Targets are turnlog's, and relative ones are against another system in the same run. */
export function tables(results: Results): string {
  const { workloads } = results;
  const versions = Object.entries(results.versions).map((entry) => entry.join(" "));
  return [
    `${results.date}; ${results.hardware}; compatibility date ${results.compatibilityDate}; ${versions.join(", ")}\n`,
    tokensTable(results.tokens),
    table("Waits for storage", [
      waitsRow(results, "beforeModel", "before the model is asked", 0),
      waitsRow(results, "inTurn", "in a turn of five read-only steps", 2),
    ]),
    ...[false, true].flatMap((claude) => [
      cpuTable("CPU per turn in a hot loop, ms", workloads, ({ timing }, id) => timing[id]?.cpuMs, claude),
      cpuTable("CPU per turn, lightly used, ms", workloads, ({ lightCpuMs }, id) => lightCpuMs[id], claude),
    ]),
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

/** The wide paths as Markdown: their CPU, and what else some of them measure. */
export function wideTables(rows: WideRow[]): string {
  const cpu = rows.map(({ title, small, large }) => [
    title,
    ...[small, large].flatMap(({ size, cpuMs }) => [figure(size), cpuMs === undefined ? "**failed**" : figure(cpuMs)]),
    small.cpuMs && large.cpuMs ? `${figure(large.cpuMs / small.cpuMs)}×` : "–",
  ]);
  const others = rows.flatMap(({ small, large }) =>
    Object.keys({ ...small.others, ...large.others }).map((title) => [
      title,
      ...[small, large].flatMap(({ size, others }) => [figure(size), figure(others[title])]),
    ]),
  );
  const tables = [markdown(["Path", "Size", "CPU, ms", "Size", "CPU, ms", "Growth"], cpu)];
  if (others.length > 0) tables.push(markdown(["Memory and storage", "Size", "Used", "Size", "Used"], others));
  return tables.join("\n");
}

/** The top of a profile as Markdown. */
export function profileTable(title: string, functions: SelfTime[]): string {
  return markdown(
    ["Self time", title],
    functions.slice(0, 30).map(({ name, share }) => [`${(100 * share).toFixed(1)}%`, name]),
  );
}
