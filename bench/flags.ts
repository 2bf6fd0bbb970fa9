import { parseArgs } from "node:util";
import { systems } from "./systems.ts";
import { paths } from "./wide/paths.ts";
import { workloads } from "./workloads.ts";

const measures = ["cpu", "usage", "bundle", "cancel", "crowd"].map((id) => ({ id }));
const ids = (items: { id: string }[]): string => items.map(({ id }) => id).join(",");

const help = `Usage: npm run bench -- [flags]

  --systems   ${ids(systems)}
  --workloads ${ids(workloads)}
  --measures  ${ids(measures)} (with --workloads, the default is cpu,usage)
  --rounds N  rounds of each workload, and of cancels
  --wide [ID] time turnlog's other paths, each at two sizes, and its memory; or only those named
  --profile   print turnlog's busiest functions for each workload, and measure nothing
  --report    print the tables and draw the chart again from bench/results.json

Only a run with no flags writes bench/results.json and docs/performance.svg. Linux only: CPU is read from /proc.`;

function refuse(message: string): never {
  console.error(`${message}\n\n${help}`);
  process.exit(2);
}

function pick<Item extends { id: string }>(flag: string, all: Item[], list = ids(all)): Item[] {
  const wanted = list.split(",");
  for (const id of wanted) if (!all.some((item) => item.id === id)) refuse(`--${flag} has no "${id}".`);
  return all.filter(({ id }) => wanted.includes(id));
}

function parse() {
  const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
  const lists = { systems: text, workloads: text, measures: text };
  try {
    return parseArgs({
      options: { ...lists, rounds: text, wide: flag, profile: flag, report: flag, help: flag },
      allowPositionals: true,
    });
  } catch (error) {
    return refuse(error instanceof Error ? error.message : String(error));
  }
}

const { values, positionals } = parse();
if (values.help) {
  console.log(help);
  process.exit(0);
}
if (values.rounds !== undefined && !/^[1-9]\d*$/.test(values.rounds))
  refuse("--rounds must be a whole number above 0.");
if (positionals.length > 0 && !values.wide) refuse(`"${positionals[0]}" is not a flag.`);

/** What the command line asks for. */
export const flags = {
  systems: pick("systems", systems, values.systems ?? (values.profile ? "turnlog" : undefined)),
  workloads: pick("workloads", workloads, values.workloads),
  measures: new Set(
    pick("measures", measures, values.measures ?? (values.workloads && "cpu,usage")).map(({ id }) => id),
  ),
  rounds: values.rounds === undefined ? undefined : Number(values.rounds),
  wide: values.wide && pick("wide", paths, positionals.join(",") || undefined),
  profile: values.profile,
  report: values.report,
  whole: Object.keys(values).length === 0,
};
