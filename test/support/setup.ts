// Test files share a process, so whatever one file replaces is put back before the next file starts.
import { afterAll, expect, vi } from "vitest";

const realDate = Date;

afterAll(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
  vi.unstubAllGlobals();
  vi.unstubAllEnvs();
  const isClockMoved = Date !== realDate;
  globalThis.Date = realDate;
  expect(isClockMoved, "A test conversation that called advanceTime was not closed").toBe(false);
});
