// Tools that most questions do not need. A script can pass them thousands of values, which the model never reads.
import { type Tool, ToolError, tool } from "turnlog";
import * as z from "zod";

const Values = z.array(z.number()).min(3);
const Currency = z
  .string()
  .regex(/^[A-Z]{3}$/)
  .describe("An ISO 4217 code, such as USD");

export function exchangeRate(baseURL: string): Tool {
  return tool({
    name: "exchange_rate",
    description: "Get the rate at which to convert an amount from one currency to another on a given day.",
    deferred: true,
    readOnly: true,
    schema: z.object({ from: Currency, to: Currency, date: z.iso.date() }),
    async handler({ from, to, date }, { signal }) {
      if (from === to) return { rate: 1, date };
      const response = await fetch(`${baseURL}/${date}?base=${from}&symbols=${to}`, { signal });
      if (!response.ok) throw new ToolError(`No rate from ${from} to ${to} on ${date} (status ${response.status}).`);
      // On a weekend or a holiday, the rate is that of the last working day.
      const found = await response.json<{ date: string; rates: Record<string, number> }>();
      return { rate: found.rates[to], date: found.date };
    },
  });
}

const mean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;

function covariance(xs: number[], ys: number[]): number {
  const [meanX, meanY] = [mean(xs), mean(ys)];
  return mean(xs.map((x, at) => (x - meanX) * ((ys[at] ?? 0) - meanY)));
}

export const trend = tool({
  name: "stats_trend",
  description: "Fit a straight line to evenly spaced values, and forecast the next periods. It ignores seasons.",
  deferred: true,
  readOnly: true,
  schema: z.object({ values: Values.describe("Oldest first"), periods: z.int().min(0).max(24).default(3) }),
  handler({ values, periods }) {
    const times = values.map((_, at) => at);
    const slope = covariance(times, values) / covariance(times, times);
    const valueAt = (time: number): number => mean(values) + slope * (time - mean(times));
    const forecast = Array.from({ length: periods }, (_, ahead) => valueAt(values.length + ahead));
    return { changePerPeriod: slope, forecast };
  },
});

export const correlation = tool({
  name: "stats_correlation",
  description: "Measure how closely two columns move together, from -1 to 1 (Pearson's r).",
  deferred: true,
  readOnly: true,
  schema: z.object({ xs: Values, ys: Values }),
  handler({ xs, ys }) {
    if (xs.length !== ys.length) throw new ToolError("xs and ys must have the same length.");
    if (new Set(xs).size === 1 || new Set(ys).size === 1) throw new ToolError("One column never changes.");
    return covariance(xs, ys) / Math.sqrt(covariance(xs, xs) * covariance(ys, ys));
  },
});

export const outliers = tool({
  name: "stats_outliers",
  description: "Find unusually large or small values, such as typing errors. Gives the usual range and their indexes.",
  deferred: true,
  readOnly: true,
  schema: z.object({ values: Values }),
  handler({ values }) {
    const sorted = values.toSorted((a, b) => a - b);
    const [lower = 0, upper = 0] = [0.25, 0.75].map((share) => sorted[Math.round((sorted.length - 1) * share)]);
    const [low, high] = [lower - 1.5 * (upper - lower), upper + 1.5 * (upper - lower)];
    return { low, high, indexes: values.flatMap((value, at) => (value < low || value > high ? at : [])) };
  },
});
