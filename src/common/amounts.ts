// Sizes, durations and limits, in words for the person who reads an error.

type Units = readonly [name: string, size: number][];

const BYTE_UNITS: Units = [
  ["GB", 2 ** 30],
  ["MB", 2 ** 20],
  ["KB", 2 ** 10],
  ["byte", 1],
];
const TIME_UNITS: Units = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
  ["second", 1_000],
  ["millisecond", 1],
];

export function describeCount(count: number): string {
  return count.toLocaleString("en-US");
}

/** Uses the largest unit that fits. It rounds down, so that an input of the stated size is within the limit. */
function inUnits(amount: number, units: Units): string {
  const [name = "", size = 1] = units.find(([, size]) => amount >= size) ?? units.at(-1) ?? [];
  const count = Math.floor((amount * 10) / size) / 10;
  return `${describeCount(count)} ${name}${count === 1 || name.endsWith("B") ? "" : "s"}`;
}

export function describeBytes(bytes: number): string {
  return inUnits(bytes, BYTE_UNITS);
}

export function describeDuration(ms: number): string {
  return inUnits(ms, TIME_UNITS);
}

/** A limit's value and then its name, such as "25 MB (maxFileBytes)". The end of the name gives the unit. */
export function describeLimit(name: string, value: number, things?: string): string {
  const amount = /bytes$/i.test(name)
    ? describeBytes(value)
    : name.endsWith("Ms")
      ? describeDuration(value)
      : `${describeCount(value)} ${things ?? "characters"}`;
  return `${amount} (${name})`;
}
