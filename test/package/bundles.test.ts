import { build } from "esbuild";
import { expect, test } from "vitest";

test.each([
  ["turnlog", []],
  ["turnlog/testing", []],
  ["turnlog/client", []],
  ["turnlog/worker", ["cloudflare:workers", "hono"]],
  ["turnlog/playground", ["hono"]],
  ["turnlog/search", []],
  ["turnlog/skills", []],
  ["turnlog/mcp", ["@modelcontextprotocol/client", "@modelcontextprotocol/client/ext/tasks"]],
  ["turnlog/sign-in", ["@modelcontextprotocol/client", "cloudflare:workers", "hono"]],
  ["turnlog/client/sign-in", []],
  ["turnlog/ai-sdk", ["@ai-sdk/provider-utils"]],
])("of the platform, hono and the optional peers, %s imports only %j", async (entry, expected) => {
  const { metafile } = await build({
    stdin: { contents: `export * from "${entry}"`, resolveDir: "src" },
    tsconfig: "tsconfig.json",
    bundle: true,
    format: "esm",
    external: ["cloudflare:*", "node:*", "hono", "@modelcontextprotocol/*", "@ai-sdk/*", "ai"],
    metafile: true,
    write: false,
  });
  const imports = Object.values(metafile.outputs).flatMap(({ imports }) => imports.map(({ path }) => path));
  expect([...new Set(imports.map((path) => path.replace(/^hono\/.*/, "hono")))].sort()).toEqual(expected);
});

test("a worker that imports neither the playground nor sign-ins has none of them", async () => {
  const { metafile } = await build({
    stdin: { contents: 'export * from "turnlog"; export * from "turnlog/worker"', resolveDir: "src" },
    tsconfig: "tsconfig.json",
    bundle: true,
    format: "esm",
    external: ["cloudflare:*", "node:*"],
    metafile: true,
    write: false,
  });
  expect(Object.keys(metafile.inputs).filter((path) => /playground|sign-in|oauth/.test(path))).toEqual([]);
});
