import { skillsInBucket } from "turnlog/skills";
import { afterEach, beforeEach, expect, test, vi } from "vitest";

const MINUTE_MS = 60_000;
const down = () => Promise.reject(new Error("R2 is down"));
const listOf = (...names) => ({ objects: names.map((name) => ({ key: `${name}/SKILL.md`, etag: "1", size: 1 })) });
const bucketOf = (...names) => ({
  list: vi.fn(async () => listOf(...names)),
  get: vi.fn(async () => new Blob(["Text"])),
});
const pathsIn = async (bucket, options) => Object.keys(await skillsInBucket(bucket, options));

let errors;
beforeEach(() => {
  vi.useFakeTimers();
  errors = vi.spyOn(console, "error").mockImplementation(() => {});
});
afterEach(() => {
  vi.useRealTimers();
  errors.mockRestore();
});

test.each(["list", "get"])("if the bucket's %s fails, the last skills are used until the next try", async (method) => {
  const bucket = bucketOf("a");
  const before = await skillsInBucket(bucket);
  vi.advanceTimersByTime(MINUTE_MS);
  bucket.list.mockResolvedValue(listOf("a", "b"));
  bucket[method].mockImplementationOnce(down);
  expect(await skillsInBucket(bucket)).toBe(before);
  expect(await skillsInBucket(bucket)).toBe(before);
  expect(bucket.list).toHaveBeenCalledTimes(2);
  expect(errors.mock.calls).toEqual([[expect.stringMatching(/turnlog.skills_unavailable.*R2 is down/)]]);
  vi.advanceTimersByTime(MINUTE_MS);
  expect(await pathsIn(bucket)).toEqual(["a/SKILL.md", "b/SKILL.md"]);
});

test("a slow bucket holds up only one step, and its answer is used when it comes", async () => {
  const bucket = bucketOf("a");
  await skillsInBucket(bucket);
  vi.advanceTimersByTime(MINUTE_MS);
  const slow = Promise.withResolvers();
  bucket.list.mockReturnValueOnce(slow.promise);
  const paths = pathsIn(bucket);
  await vi.advanceTimersByTimeAsync(3_000);
  expect([await paths, await pathsIn(bucket)]).toEqual([["a/SKILL.md"], ["a/SKILL.md"]]);
  slow.resolve(listOf("b"));
  await vi.waitFor(async () => expect(await pathsIn(bucket)).toEqual(["b/SKILL.md"]));
  expect(bucket.list).toHaveBeenCalledTimes(2);
});

test("a folder that has never been read fails, and does not get another folder's skills", async () => {
  const bucket = bucketOf("ann/a");
  await skillsInBucket(bucket, { folder: "ann" });
  bucket.list.mockImplementation(down);
  await expect(skillsInBucket(bucket, { folder: "bob" })).rejects.toThrow("R2 is down");
});
