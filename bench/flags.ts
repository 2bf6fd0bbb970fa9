import { parseArgs } from "node:util";
import { SCRIPT_PARTS } from "./scripts/parts.ts";
import { systems } from "./systems.ts";
import { paths as turnPaths } from "./wide/paths.ts";
import { photoPaths } from "./wide/photos.ts";
import { productPaths } from "./wide/product.ts";
import { workloads } from "./workloads.ts";

const paths = [...turnPaths, ...productPaths];
const measures = ["tokens", "waits", "cpu", "light", "usage", "bundle", "cancel", "crowd"].map((id) => ({ id }));
const ids = (items: { id: string }[]): string => items.map(({ id }) => id).join(",");

const help = `Usage: npm run bench -- [flags]

  --systems   ${ids(systems)}
  --workloads ${ids(workloads)}
  --measures  ${ids(measures)} (with --workloads, the default is cpu,usage)
  --rounds N  rounds of each measure
  --floor     compare turnlog with the floor alone, and write bench/floor.json and docs/performance.svg
  --against D compare turnlog with the one in the checkout D, as "baseline" (the default measures are cpu,usage)
  --wide [ID] time turnlog's other paths, each at two sizes, and its memory; or only those named:
              ${ids(paths)}
  --photos    the wide paths with photos: ${ids(photoPaths)}
  --search D  measure tool search with the catalog in the folder D: the bill (tokens), and CPU and rows (cpu)
  --scripts [ID] compare scripts with plain tools and with Cloudflare's code mode; or only the parts named:
              ${ids(SCRIPT_PARTS)}
  --mcp       time how soon the model is asked, with five slow MCP servers and with none
  --profile   print turnlog's busiest functions for each workload, and measure nothing
  --report    print the tables and draw the chart again from bench/results.json and bench/floor.json

Only a run with no flags writes bench/results.json. Linux only: CPU is read from /proc.`;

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
      options: {
        ...lists,
        rounds: text,
        against: text,
        search: text,
        floor: flag,
        wide: flag,
        photos: flag,
        scripts: flag,
        mcp: flag,
        profile: flag,
        report: flag,
        help: flag,
      },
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
if (positionals.length > 0 && !values.wide && !values.scripts) refuse(`"${positionals[0]}" is not a flag.`);

if (values.floor) {
  if (Object.keys(values).length > 1) refuse("--floor takes no other flag.");
  values.systems = "floor,turnlog";
  values.measures = "tokens,waits,cpu,light,usage,bundle";
}

const available = systems.filter(({ id }) => id !== "baseline" || values.against);
const usualSystems = values.against ? "baseline,turnlog" : values.profile ? "turnlog" : undefined;
const usualPaths = values.photos ? photoPaths : paths;

/** What the command line asks for. */
export const flags = {
  systems: pick("systems", available, values.systems ?? usualSystems),
  workloads: pick("workloads", workloads, values.workloads),
  measures: new Set(
    pick("measures", measures, values.measures ?? ((values.workloads ?? values.against) && "cpu,usage")).map(
      ({ id }) => id,
    ),
  ),
  rounds: values.rounds === undefined ? undefined : Number(values.rounds),
  wide:
    (values.wide || values.photos) && pick("wide", [...paths, ...photoPaths], positionals.join(",") || ids(usualPaths)),
  scripts: values.scripts && pick("scripts", SCRIPT_PARTS, positionals.join(",") || undefined),
  floor: values.floor,
  against: values.against,
  search: values.search,
  mcp: values.mcp,
  profile: values.profile,
  report: values.report,
  whole: Object.keys(values).length === 0,
};
