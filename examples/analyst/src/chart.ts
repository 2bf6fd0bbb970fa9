import { html } from "hono/html";
import { ToolError, tool } from "turnlog";
import * as z from "zod";

const COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"];
const [LEFT, RIGHT, TOP, BOTTOM] = [70, 780, 80, 370];
const MAX_SHOWN_LABELS = 24;

const Chart = z.object({
  kind: z.enum(["bar", "line"]),
  title: z.string().max(80).describe("What is shown, with its unit"),
  labels: z.array(z.string()).min(1).max(400).describe("The categories or periods, from left to right"),
  series: z
    .array(z.object({ name: z.string(), values: z.array(z.number()).describe("One for each label") }))
    .min(1)
    .max(COLORS.length),
});

const cut = (text: string): string => (text.length > 18 ? `${text.slice(0, 17)}…` : text);

/** Round values for the axis, which cover zero and all of `values`. */
function ticksFor(values: number[]): number[] {
  const [min, max] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = (max - min || 1) / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
  const first = Math.floor(min / step);
  return Array.from({ length: Math.max(Math.ceil(max / step) - first, 1) + 1 }, (_, at) => (first + at) * step);
}

/** `html` escapes each value, so a spreadsheet's text cannot become markup. */
async function toSvg({ kind, title, labels, series }: z.infer<typeof Chart>): Promise<string> {
  const ticks = ticksFor(series.flatMap(({ values }) => values));
  const [low, high] = [Math.min(...ticks), Math.max(...ticks)];
  const slot = (RIGHT - LEFT) / labels.length;
  const barWidth = (slot * 0.8) / series.length;
  const x = (at: number): number => LEFT + slot * (at + 0.5);
  const y = (value: number): number => BOTTOM - ((value - low) / (high - low)) * (BOTTOM - TOP);

  const grid = ticks.map(
    (tick) => html`<path d="M${LEFT} ${y(tick)}H${RIGHT}" stroke="${tick === 0 ? "#555" : "#ddd"}"/>
      <text x="${LEFT - 8}" y="${y(tick) + 4}" text-anchor="end">${tick.toLocaleString("en", { notation: "compact" })}</text>`,
  );
  const names = labels.map((label, at) =>
    at % Math.ceil(labels.length / MAX_SHOWN_LABELS) === 0
      ? html`<text transform="translate(${x(at)} ${BOTTOM + 16}) rotate(-35)" text-anchor="end">${cut(label)}</text>`
      : "",
  );
  const drawn = series.map(({ name, values }, index) => {
    const marks = values.map((value, at) =>
      kind === "bar"
        ? html`<path d="M${x(at) - slot * 0.4 + barWidth * index} ${y(0)}V${y(value)}h${barWidth}V${y(0)}z"/>`
        : html`<circle cx="${x(at)}" cy="${y(value)}" r="3"/>`,
    );
    const points = values.map((value, at) => `${x(at)},${y(value)}`).join(" ");
    const line = html`<polyline points="${points}" fill="none" stroke="${COLORS[index]}" stroke-width="2"/>`;
    const legend = html`<text x="${LEFT + index * 140}" y="58">■ <tspan fill="#000">${cut(name)}</tspan></text>`;
    return html`<g fill="${COLORS[index]}">${legend}${kind === "line" ? line : ""}${marks}</g>`;
  });
  const svg = await html`<svg xmlns="http://www.w3.org/2000/svg" width="800" height="460" viewBox="0 0 800 460"
    font-family="sans-serif" font-size="12"><title>${title}</title><rect width="800" height="460" fill="#fff"/>
    <text x="${LEFT}" y="32" font-size="17">${title}</text>${grid}${names}${drawn}</svg>`;
  // XML allows few control characters, and a cell may hold any.
  return `${svg}`.replace(/\p{Cc}/gu, " ");
}

export const drawChart = tool({
  name: "draw_chart",
  description: "Draw a bar chart or a line graph, and give it to the user as a picture.",
  deferred: true,
  // The tool's only effect is the file, which is stored with the result.
  idempotent: true,
  schema: Chart,
  async handler(chart, context) {
    const uneven = chart.series.find(({ values }) => values.length !== chart.labels.length);
    if (uneven) throw new ToolError(`The series "${uneven.name}" needs one value for each label.`);
    await context.attach({ name: "chart.svg", mediaType: "image/svg+xml", data: await toSvg(chart), forModel: false });
    return "The user can see the chart.";
  },
});
