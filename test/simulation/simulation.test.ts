import { expect, test } from "vitest";
import { simulate } from "./simulate.ts";

test("a crash at any commit loses nothing, repeats no side effect and leaves nothing stuck", {
  timeout: 180_000,
}, async () => {
  expect(await simulate(1, 80)).toBeGreaterThanOrEqual(2_000);
});
