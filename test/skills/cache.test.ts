import { expect, test } from "vitest";
import { BoundedCache } from "../../src/common/cache.ts";

test("a full cache forgets the value that was used longest ago, and always holds the newest", () => {
  const cache = new BoundedCache<string>(10);
  const held = () => [..."abcd"].map((key) => cache.get(key) ?? "").join("");
  for (const key of "aab") cache.set(key, key, 4);
  cache.get("a");
  cache.set("c", "c", 4);
  expect(held()).toBe("ac");
  cache.set("d", "d", 11);
  expect(held()).toBe("d");
});
