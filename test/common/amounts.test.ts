import { expect, test } from "vitest";
import { describeLimit } from "../../src/common/amounts.ts";
import { FileInput, StateQuery } from "../../src/kernel/events/inputs.ts";
import { parsePart } from "../../src/kernel/events/parse.ts";

test.each([
  ["maxFileBytes", 26_214_400, "25 MB"],
  ["maxFileBytes", 1_000_000, "976.5 KB"],
  ["maxBodyBytes", 100, "100 bytes"],
  ["firstTokenTimeoutMs", 300_000, "5 minutes"],
  ["hookTimeoutMs", 1_000, "1 second"],
  ["hookTimeoutMs", 0, "0 milliseconds"],
  ["maxWindowChars", 4_000_000, "4,000,000 characters"],
])("%s of %d reads as %s, with the limit's name after it", (name, value, words) => {
  expect(describeLimit(name, value)).toBe(`${words} (${name})`);
});

test("a value that is out of range is refused in plain words", () => {
  expect(() => parsePart(FileInput, { mediaType: "", name: "n".repeat(9_999) })).toThrow(
    /^name: must have at most \d+ characters \(MAX_NAME_CHARS\)$/,
  );
  expect(() => parsePart(StateQuery, { limit: 0 })).toThrow(/^limit: must be at least 1$/);
});
