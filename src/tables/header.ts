// Finds the header among the first records of a table, and turns the records below it into objects.

/** One row of a table: each cell's text, under its column's name. An empty cell is "". */
export type Row = Record<string, string>;

type Cells = readonly string[];

export interface Header {
  names: Cells;
  /** The index of the first record below the header. */
  end: number;
}

const isFilled = (cell: string | undefined): boolean => cell !== undefined && cell.trim() !== "";
/** Also an amount, a date or a time. */
const isNumeric = (cell: string | undefined): boolean => /^[\s\p{Sc}(+-]*\d[\d\s\p{Sc}.,:/'%)T-]*$/u.test(cell ?? "");
const filledCount = (cells: Cells): number => cells.filter(isFilled).length;
const hasRepeats = (cells: Cells): boolean => new Set(cells.filter(isFilled)).size < filledCount(cells);
const extent = (cells: Cells): number => cells.findLastIndex(isFilled) + 1;

export function isEmpty(cells: Cells): boolean {
  return !cells.some(isFilled);
}

/** A value that neither a few titles nor a few overlong rows move. */
function upperQuartile(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length * 0.75)] ?? 0;
}

/** Passes over titles and notes, which are narrower than the table below them. `sample` has a record that is not empty. */
export function findHeader(sample: readonly Cells[]): Header {
  const filled = sample.filter((cells) => !isEmpty(cells));
  const usualCount = upperQuartile(filled.map(filledCount));
  const usualExtent = upperQuartile(filled.map(extent));
  const below = (cells: Cells): Cells => filled[filled.indexOf(cells) + 1] ?? [];

  const isTitle = (cells: Cells): boolean => {
    const count = filledCount(cells);
    if (count * 2 > usualCount || (count > 1 && extent(cells) >= usualExtent)) return false;
    // One name over two columns, directly above numbers, is a header with a blank cell.
    return !(usualCount === 2 && sample[sample.indexOf(cells) + 1]?.some(isNumeric));
  };
  const candidates = filled.slice(filled.findIndex((cells) => !isTitle(cells)));
  const withSecondLevel = (upper: Cells): Header | undefined => {
    const at = sample.indexOf(upper) + 1;
    const lower = sample[at] ?? [];
    return isSecondLevel(upper, lower, below(lower)) ? { names: joinLevels(upper, lower), end: at + 1 } : undefined;
  };
  let header = candidates[0] ?? [];
  const twoLevels = withSecondLevel(header);
  // Groups have gaps between their names, and a label is directly beside its value.
  if (twoLevels && header.slice(header.findIndex(isFilled), extent(header)).some((cell) => !isFilled(cell)))
    return twoLevels;

  // Lines such as "Account,12345" can be almost as wide as the table. A wider row of names below them is the header.
  const wide = candidates.find((cells) => extent(cells) >= usualExtent);
  if (wide && !wide.some(isNumeric)) {
    const followsGap = isEmpty(sample[sample.indexOf(wide) - 1] ?? []);
    if (followsGap || below(wide).some(isNumeric)) header = wide;
  }

  return withSecondLevel(header) ?? { names: header, end: sample.indexOf(header) + 1 };
}

/** Whether `lower` names the columns of groups in `upper`, as "Units" and "Revenue" do under a merged "Q1". */
function isSecondLevel(upper: Cells, lower: Cells, data: Cells): boolean {
  if (lower.some(isNumeric)) return false;
  const firstGroup = upper.findIndex(isFilled);
  const hasGroup = lower.some((cell, at) => at > firstGroup && isFilled(cell) && !isFilled(upper[at]));
  return hasGroup && lower.some((cell, at) => isFilled(cell) && isNumeric(data[at]));
}

/** A column gets its group's name too if the lower names alone would not tell the columns apart. */
function joinLevels(upper: Cells, lower: Cells): string[] {
  const needsGroup = hasRepeats(lower);
  let group = "";
  return Array.from({ length: Math.max(upper.length, lower.length) }, (_, at) => {
    const [above = "", name = ""] = [upper[at]?.trim(), lower[at]?.trim()];
    group = above || group;
    if (name === "" || name === above) return above;
    return needsGroup ? `${group} ${name}`.trim() : name;
  });
}

/** A blank name becomes `column_3`, by its position, and a repeated name becomes `name_2`. No cell is dropped. */
export function rowMaker(header: Cells, sample: readonly Cells[]): (cells: Cells) => Row {
  const names = header.map((name) => name.trim());
  const isSpaced = header.length > 1 && header.slice(1).every((name) => name.startsWith(" "));
  const taken = new Set(names);
  const counts = new Map<string, number>();
  const keys: string[] = [];

  function addKey(at: number): string {
    const name = names[at] || `column_${at + 1}`;
    let count = counts.get(name) ?? 0;
    let key = name;
    if (count > 0 || (!names[at] && taken.has(name))) {
      for (count ||= 1; taken.has(key); ) key = `${name}_${++count}`;
    }
    counts.set(name, count || 1);
    taken.add(key);
    keys[at] = key;
    return key;
  }

  // A column with neither a name nor a value, as after a trailing delimiter, gets a key only in a row that fills it.
  const width = Math.max(names.length, ...sample.map((cells) => cells.length));
  const columns = Array.from({ length: width }, (_, at) => at).filter(
    (at) => names[at] || sample.some((cells) => isFilled(cells[at])),
  );
  // A copy of this object has every key as its own, so that "__proto__" is a name like any other.
  const blank: Row = Object.fromEntries(columns.map((at) => [addKey(at), ""]));
  return (cells) => {
    const row = { ...blank };
    for (let at = 0; at < cells.length; at++) {
      const cell = cells[at];
      if (cell) row[keys[at] ?? addKey(at)] = isSpaced ? cell.trimStart() : cell;
    }
    return row;
  };
}
