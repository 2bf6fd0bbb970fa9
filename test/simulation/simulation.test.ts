import { expect, test } from "vitest";
import { isLong, sized } from "../support/long.ts";
import { checkReplay } from "./replay-checks.ts";
import { familyScripts, nestedScripts, scripts } from "./script.ts";
import { simulate } from "./simulate.ts";

// Where `npm test` crashes only one script, its seed is one that makes a short script.

test("a crash at any commit loses nothing, repeats no side effect and leaves nothing stuck", {
  timeout: 180_000,
}, async () => {
  expect(await simulate(1, sized(4, 60))).toBeGreaterThanOrEqual(sized(80, 2_000));
});

test("jobs and sub-agents survive a crash at any commit, and messages that are lost, repeated or late", {
  timeout: 180_000,
}, async () => {
  expect(await simulate(1, sized(10, 400), { kind: familyScripts, crashes: false })).toBeGreaterThan(sized(10, 400));
  expect(await simulate(sized(3, 2), sized(1, 20), { kind: familyScripts })).toBeGreaterThanOrEqual(sized(4, 1_000));
});

test("nested calls survive a crash at any commit: no side effect is repeated, and no answer is lost", {
  timeout: 180_000,
}, async () => {
  expect(await simulate(1, sized(8, 300), { kind: nestedScripts, crashes: false })).toBeGreaterThan(sized(8, 300));
  expect(await simulate(sized(8, 2), sized(1, 12), { kind: nestedScripts })).toBeGreaterThanOrEqual(sized(20, 600));
});

test("every history replays, and its log says what the model really got", { timeout: 180_000 }, async () => {
  for (const kind of [scripts, familyScripts, nestedScripts]) {
    expect(await simulate(3, sized(6, 200), { kind, crashes: false, check: checkReplay })).toBeGreaterThan(
      sized(6, 200),
    );
    if (isLong) expect(await simulate(4, 8, { kind, check: checkReplay })).toBeGreaterThan(200);
  }
});
