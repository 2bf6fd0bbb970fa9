import { expect, test } from "vitest";
import { bundle, gzippedKb } from "../../bench/bundle.ts";

/** The bundle is over its target, `TARGET_KB`. This limit stops it from growing further: lower it as the bundle shrinks. */
const LIMIT_KB = 234;

test(`a minimal app, minified and gzipped, is at most ${LIMIT_KB} KB`, async () => {
  const { code } = await bundle("turnlog");
  expect(gzippedKb(code)).toBeLessThanOrEqual(LIMIT_KB);
});
