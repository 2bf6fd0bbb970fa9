// Exact arithmetic, because a double would round a large product without saying so.

import { ToolError } from "turnlog";

/** The number `top / bottom`, where `bottom` is positive. `isRounded` is set once a root has been taken. */
export interface Fraction {
  top: bigint;
  bottom: bigint;
  isRounded?: boolean;
}

const MAX_DIGITS = 2_000;
/** The significant digits of a result that has no exact decimal form. */
const ROUNDED_DIGITS = 15;

function digitsOf({ top, bottom }: Fraction): number {
  return Math.max(`${top}`.length, `${bottom}`.length);
}

function notFinite(): ToolError {
  return new ToolError("The result is not a finite number.");
}

function checkDigits(digits: number): void {
  if (digits > MAX_DIGITS) throw new ToolError(`A number has more than ${MAX_DIGITS} digits.`);
}

function fraction(top: bigint, bottom: bigint, ...operands: Fraction[]): Fraction {
  if (bottom === 0n) throw notFinite();
  const sign = bottom < 0n ? -1n : 1n;
  const result = { top: top * sign, bottom: bottom * sign, isRounded: operands.some(({ isRounded }) => isRounded) };
  checkDigits(digitsOf(result));
  return result;
}

/** Reads a number such as `12`, `.5` or `25e-1`. */
export function parseFraction(text: string): Fraction {
  const [mantissa = "", exponent = "0"] = text.toLowerCase().split("e");
  const [whole = "", decimals = ""] = mantissa.split(".");
  const shift = Number(exponent) - decimals.length;
  checkDigits(Math.abs(shift));
  return fraction(BigInt(whole + decimals) * 10n ** BigInt(Math.max(shift, 0)), 10n ** BigInt(Math.max(-shift, 0)));
}

export const negate = (a: Fraction): Fraction => ({ ...a, top: -a.top });
export const add = (a: Fraction, b: Fraction): Fraction =>
  fraction(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom, a, b);
export const multiply = (a: Fraction, b: Fraction): Fraction => fraction(a.top * b.top, a.bottom * b.bottom, a, b);
export const divide = (a: Fraction, b: Fraction): Fraction => fraction(a.top * b.bottom, a.bottom * b.top, a, b);

export function remainder(a: Fraction, b: Fraction): Fraction {
  const { top, bottom } = divide(a, b);
  return add(a, multiply(b, { top: -(top / bottom), bottom: 1n }));
}

export function power(a: Fraction, b: Fraction): Fraction {
  if (b.top % b.bottom !== 0n) {
    const root = Number(rounded(a)) ** Number(rounded(b));
    if (!Number.isFinite(root)) throw notFinite();
    return { ...parseFraction(`${root}`), isRounded: true };
  }
  if (b.top < 0n) return power(fraction(a.bottom, a.top, a), negate(b));
  const exponent = b.top / b.bottom;
  // This estimate is low, and only keeps the work small. `fraction` checks the real size.
  checkDigits((Number(exponent) * digitsOf(a)) / 10);
  return fraction(a.top ** exponent, a.bottom ** exponent, a, b);
}

/** The number with `places` decimal places, cut off after the last, and without zeros at its end. */
function decimal({ top, bottom }: Fraction, places: number): string {
  const digits = `${((top < 0n ? -top : top) * 10n ** BigInt(places)) / bottom}`.padStart(places + 1, "0");
  return `${top < 0n ? "-" : ""}${digits.slice(0, -places)}.${digits.slice(-places)}`.replace(/\.?0*$/, "");
}

function rounded(value: Fraction): string {
  const format = new Intl.NumberFormat("en", { maximumSignificantDigits: ROUNDED_DIGITS, useGrouping: false });
  const near = Number(decimal(value, digitsOf(value) + 2 * ROUNDED_DIGITS));
  if (!Number.isFinite(near)) throw notFinite();
  return format.format(near);
}

/** Every digit of the number if its decimal form ends, and otherwise "about" and its first digits. */
export function describeFraction(value: Fraction): string {
  // A decimal form that ends has fewer places than `bottom` has bits.
  const places = value.bottom.toString(2).length;
  const isExact = !value.isRounded && (value.top * 10n ** BigInt(places)) % value.bottom === 0n;
  return isExact ? decimal(value, places) : `about ${rounded(value)}`;
}
