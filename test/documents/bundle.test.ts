import { build } from "esbuild";
import { expect, test } from "vitest";

const LIBRARY = /^(unpdf|@zip\.js\/zip\.js|fflate|crc-32|htmlparser2|numfmt|papaparse)/;

/** The readers' libraries that `entry` imports, at once or, with `isLazy`, also on demand. */
async function librariesOf(entry: string, isLazy: boolean) {
  const { metafile } = await build({
    entryPoints: [entry],
    bundle: true,
    format: "esm",
    packages: "external",
    metafile: true,
    write: false,
  });
  const paths = new Set([entry]);
  for (const path of paths) {
    for (const each of metafile.inputs[path]?.imports ?? [])
      if (isLazy || each.kind !== "dynamic-import") paths.add(each.path);
  }
  return [...paths].filter((path) => LIBRARY.test(path));
}

test.each(["src/index.ts", "src/worker/index.ts"])("%s has none of the readers' libraries", async (entry) => {
  expect(await librariesOf(entry, true)).toEqual([]);
});

test("the readers load their libraries only when a file needs them", async () => {
  expect(await librariesOf("src/documents/index.ts", false)).toEqual([]);
  expect(await librariesOf("src/documents/index.ts", true)).toHaveLength(7);
});
