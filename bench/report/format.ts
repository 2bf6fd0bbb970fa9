/** A figure to the precision that the measurement has, or a dash for none. */
export function figure(value: number | undefined, digits = (value ?? 0) < 100 ? 1 : 0): string {
  return value?.toLocaleString("en-US", { maximumFractionDigits: digits }) ?? "–";
}
