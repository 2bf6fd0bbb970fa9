import { build } from "esbuild";
import { expect, test } from "vitest";

test.each([
  ["turnlog", []],
  ["turnlog/testing", []],
  ["turnlog/client", []],
  ["turnlog/worker", ["cloudflare:workers", "hono"]],
  ["turnlog/mcp", ["@modelcontextprotocol/client"]],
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
