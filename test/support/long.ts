// `npm run test:long` runs each test file that imports this module once more, with `isLong` set.
import { test } from "vitest";

export const isLong = process.env.LONG_TESTS === "1";

/** A test that `npm test` skips, because it takes more than a few seconds and has no shorter form. */
export const longTest = test.runIf(isLong);

/** Chooses a test's size, such as its number of runs: `short` for `npm test`, and `long` for `npm run test:long`. */
export const sized = <T>(short: T, long: T): T => (isLong ? long : short);
