import type { BySystem, Results, WorkloadResult } from "../results.ts";
import { systems } from "../systems.ts";
import { figure } from "./format.ts";

const colors: BySystem<string> = { floor: "#8c959f", turnlog: "#2f81f7" };
const margin = 20;
const headerHeight = 62;
const panel = { width: 280, height: 84, columns: 3, labelWidth: 88, barWidth: 144 };

// The chart brings its own background, so it stays readable where the page's theme is not the system's.
const style = `text{font:12px system-ui,sans-serif;fill:#1f2328}.strong{font-weight:600}.title{font-size:16px}
.page{fill:#fff}@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}}`;

function drawPanel({ title, timing }: WorkloadResult, index: number): string {
  const drawn = systems.filter(({ id }) => colors[id]);
  const most = Math.max(...drawn.map(({ id }) => timing[id]?.cpuMs ?? 0));
  const bars = drawn.toReversed().map(({ id, title }, row) => {
    const y = 12 + row * 22;
    const width = Math.round((panel.barWidth * (timing[id]?.cpuMs ?? 0)) / most);
    const text = `y="${y + 12}"${id === "turnlog" ? ' class="strong"' : ""}`;
    return `<text ${text}>${title}</text>
<rect x="${panel.labelWidth}" y="${y}" width="${width}" height="16" rx="2" fill="${colors[id]}"/>
<text x="${panel.labelWidth + width + 6}" ${text}>${figure(timing[id]?.cpuMs)}</text>`;
  });
  const x = margin + (index % panel.columns) * panel.width;
  const y = headerHeight + margin + Math.floor(index / panel.columns) * panel.height;
  return `<g transform="translate(${x} ${y})"><text class="strong">${title}</text>\n${bars.join("\n")}</g>`;
}

/** CPU per turn as SVG: a panel for each workload. */
export function chart({ workloads, versions, date }: Results): string {
  const panels = workloads.map(drawPanel);
  const width = 2 * margin + panel.columns * panel.width;
  const height = headerHeight + Math.ceil(panels.length / panel.columns) * panel.height + 10;
  const title = "CPU per turn in milliseconds (less is better)";
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" role="img">
<title>${title}</title>
<style>${style}</style>
<rect class="page" width="${width}" height="${height}" rx="8"/>
<text x="${margin}" y="30" class="strong title">${title}</text>
<text x="${margin}" y="50">Each panel has its own scale. The floor is a minimal object that does the same job. Local workerd ${versions.workerd}, ${date}.</text>
${panels.join("\n")}
</svg>
`;
}
