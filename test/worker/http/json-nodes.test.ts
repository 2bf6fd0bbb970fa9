import * as fc from "fast-check";
import { expect, test } from "vitest";
import { HTTP_LIMITS } from "../../../src/common/limits.ts";
import { checkNodes } from "../../../src/worker/body.ts";

const nodesOf = (value) =>
  typeof value === "object" && value !== null ? Object.values(value).reduce((sum, item) => sum + nodesOf(item), 1) : 1;

test("the scan counts just the values that parsing would make, whatever the strings hold", async () => {
  const text = fc.string({ unit: fc.constantFrom(...'"\\,[]{}: a') });
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 4 }, text, fc.nat(), fc.array(tie("value")), fc.dictionary(text, tie("value"))),
  }));
  await fc.assert(
    fc.asyncProperty(fc.array(value, { minLength: 1 }), fc.nat(2), async (items, indent) => {
      const json = JSON.stringify(items, undefined, indent);
      const check = (maxJsonNodes) => () => checkNodes(json, { ...HTTP_LIMITS, maxJsonNodes });
      expect(check(nodesOf(items))).not.toThrow();
      expect(check(nodesOf(items) - 1)).toThrow("maxJsonNodes");
    }),
  );
});
