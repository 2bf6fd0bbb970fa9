import { expect, test } from "vitest";
import { familyScripts } from "./script.ts";
import { simulate } from "./simulate.ts";

test("a crash at any commit loses nothing, repeats no side effect and leaves nothing stuck", {
  timeout: 180_000,
}, async () => {
  expect(await simulate(1, 80)).toBeGreaterThanOrEqual(2_000);
});

test("jobs and sub-agents survive a crash at any commit, and messages that are lost, repeated or late", {
  timeout: 180_000,
}, async () => {
  expect(await simulate(1, 400, { kind: familyScripts, crashes: false })).toBeGreaterThan(400);
  expect(await simulate(2, 30, { kind: familyScripts })).toBeGreaterThanOrEqual(1_000);
});
