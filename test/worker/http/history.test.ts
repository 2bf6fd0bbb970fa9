import * as fc from "fast-check";
import { expect, test } from "vitest";
import { HTTP_LIMITS } from "../../../src/common/limits.ts";
import { NOT_KEPT } from "../../../src/protocols/posted.ts";
import { HistoryTail } from "../../../src/worker/history.ts";

function tailOf(json: string, count: number, pieceChars: number, maxBodyBytes = HTTP_LIMITS.maxBodyBytes) {
  const tail = new HistoryTail(count, { ...HTTP_LIMITS, maxBodyBytes });
  for (let at = 0; at < json.length; at += pieceChars) tail.write(json.slice(at, at + pieceChars));
  return JSON.parse(tail.end());
}

const text = fc.oneof(fc.string({ unit: fc.constantFrom(...'"\\,[]{}: a') }), fc.constant('"messages":['));
const { value } = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 3 }, text, fc.nat(), fc.array(tie("value")), fc.record({ messages: tie("value") })),
}));

test("the last messages and all around them are kept, wherever the text is split", () =>
  fc.assert(
    fc.property(
      value,
      fc.array(value),
      value,
      fc.nat(2),
      fc.integer({ min: 1, max: 40 }),
      (a, all, z, indent, size) => {
        const body = { a, 'x"messages': [1, 2, 3], messages: all, z };
        expect(tailOf(JSON.stringify(body, undefined, indent), 2, size)).toEqual({ ...body, messages: all.slice(-2) });
      },
    ),
    { seed: 1, numRuns: 500 },
  ));

test.each([1, 7, 100_000])("in pieces of %i, long strings go oldest first, and the rest of a message stays", (size) => {
  const sized = (...lengths: number[]) => lengths.map((length, id) => ({ url: '\\"'.repeat(length / 4), id }));
  const kept = (messages) => tailOf(JSON.stringify({ messages, last: true }), 5, size, 2_000).messages;
  const three = sized(800, 800, 800);
  expect(kept(three)).toEqual([{ url: NOT_KEPT, id: 0 }, three[1], three[2]]);
  expect(kept(sized(9_000, 8))).toEqual([{ url: NOT_KEPT, id: 0 }, sized(0, 8)[1]]);
  expect(kept(sized(8, 9_000))).toEqual([sized(8)[0], { url: NOT_KEPT, id: 1 }]);
  expect(kept([Array(5_000).fill({})])).toEqual([NOT_KEPT]);
  expect(kept([Array(5_000).fill({}), "last"]).at(-1)).toBe("last");
});

test("what is no message is bounded as in any body", () => {
  expect(() => tailOf(JSON.stringify({ messages: [], state: "x".repeat(3_000) }), 2, 50, 2_000)).toThrow(
    "maxBodyBytes",
  );
});
