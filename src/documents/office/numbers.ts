// A workbook stores dates, times and amounts all as numbers. Only a cell's format tells them apart.
import { format, getFormatDateInfo, getFormatFromId, getFormatInfo, isValidFormat, tokenize } from "numfmt";
import { checkLimit } from "../limits.ts";
import { readXml } from "./xml.ts";

export interface NumberFormat {
  isDate: boolean;
  /** The text for a cell's stored value. */
  write(stored: string): string;
}

const DAY_MS = 86_400_000;
const LAST_DAY_MS = Date.UTC(9999, 11, 31, 23, 59, 59, 999);
/** The most that Excel allows. */
const MAX_PATTERN_CHARS = 255;

export const GENERAL: NumberFormat = { isDate: false, write: (stored) => withoutNoise(stored, "general") };

/** The format of each cell style, by the style's index. */
export async function readFormats(source: AsyncIterable<string>, is1904: boolean): Promise<NumberFormat[]> {
  const patterns = new Map<number, string>();
  const ids: number[] = [];
  await readXml(source, {
    open(name, { numFmtId = "0", formatCode = "" }, parent) {
      if (name === "numFmt" && parent === "numFmts") {
        patterns.set(Number(numFmtId), formatCode.length > MAX_PATTERN_CHARS ? "General" : formatCode);
      } else if (name === "xf" && parent === "cellXfs") ids.push(Number(numFmtId));
      checkLimit("listEntries", Math.max(ids.length, patterns.size));
    },
  });
  const formats = new Map<string, NumberFormat>();
  return ids.map((id) => {
    const pattern = patterns.get(id) ?? builtInPattern(id);
    const found = formats.get(pattern) ?? formatOf(pattern, is1904);
    checkLimit("numberFormats", formats.set(pattern, found).size);
    return found;
  });
}

/** The ids from 27 to 36 and from 50 to 58 are dates and times in East Asian editions. */
function builtInPattern(id: number): string {
  if (id === 32 || id === 33) return "h:mm:ss";
  if ((id >= 27 && id <= 36) || (id >= 50 && id <= 58)) return "yyyy-mm-dd";
  return getFormatFromId(id) || "General";
}

function formatOf(pattern: string, is1904: boolean): NumberFormat {
  if (!isValidFormat(pattern)) return GENERAL;
  const { isDate, type, maxDecimals } = getFormatInfo(pattern);
  if (isDate) return { isDate, write: dateWriter(pattern, is1904) };
  // Postal codes and account numbers get their leading zeros from the format.
  if (/^00[0\\ -]*$/.test(pattern)) {
    const write = (stored: string): string =>
      /^\d{1,15}$/.test(stored) ? format(pattern, Number(stored)) : GENERAL.write(stored);
    return { isDate, write };
  }
  if (type === "general" || type === "text") return GENERAL;
  const shown = type === "scientific" || maxDecimals > 6 ? "precise" : "fixed";
  return { isDate, write: (stored) => withoutNoise(stored, shown) };
}

/**
 * Excel shows at most 15 digits. A subtraction leaves noise inside those too (100.1 - 100 is 0.0999999999999943), so a
 * value that uses nearly all 15 and lies next to a short decimal becomes that decimal. Values are not rounded to the
 * decimals on display, because their sum would then differ from the sheet's own total.
 */
function withoutNoise(stored: string, shown: "general" | "fixed" | "precise"): string {
  if (/^-?\d+$/.test(stored)) return stored;
  const value = Number(stored);
  if (!Number.isFinite(value)) return stored;
  const rounded = Number(value.toPrecision(15));
  if (stored.length < 14 || shown === "precise" || rounded === Number(value.toPrecision(12))) return String(rounded);
  const short = Number(value.toFixed(6));
  const tolerance = shown === "fixed" ? 1e-9 : Math.min(1e-9, Math.abs(value) * 1e-7);
  return String(Math.abs(value - short) < tolerance ? short : rounded);
}

function dateWriter(pattern: string, is1904: boolean): (stored: string) => string {
  const { year, day, hours, minutes, seconds } = getFormatDateInfo(pattern);
  const isDuration = tokenize(pattern).some(({ type }) => type === "DURATION");
  // numfmt reports the minutes of "mm:ss" as a month, so the month is not asked for.
  const isClock = (hours || minutes || seconds) && !year && !day;
  const stepMs = /s\]?\.0/i.test(pattern) ? 1 : 1000;
  return (stored) => {
    const ms = Math.round((Number(stored) * DAY_MS) / stepMs) * stepMs;
    if (!(Math.abs(ms) <= LAST_DAY_MS)) return GENERAL.write(stored);
    const clock = new Date(Math.abs(ms)).toISOString().slice(11, stepMs === 1 ? 23 : 19);
    if (isDuration || (isClock && ms < DAY_MS)) {
      const wholeHours = String(Math.floor(Math.abs(ms) / 3_600_000)).padStart(2, "0");
      return `${ms < 0 ? "-" : ""}${wholeHours}${clock.slice(2)}`;
    }
    // Excel counts a 29 February 1900, so its days before that one are off by one.
    const epoch = is1904 ? Date.UTC(1904, 0, 1) : Date.UTC(1899, 11, ms > 0 && ms < 60 * DAY_MS ? 31 : 30);
    const date = new Date(epoch + ms);
    if (!(date.getUTCFullYear() >= 1 && date.getUTCFullYear() <= 9999)) return GENERAL.write(stored);
    const hasTime = hours || minutes || seconds || ms % DAY_MS !== 0;
    return date.toISOString().slice(0, hasTime ? 11 + clock.length : 10);
  };
}
