import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const root = fileURLToPath(new URL(".", import.meta.url));
const source = join(root, "src");
const onWorkerd = "test/**/*.workerd.test.ts";
const inBrowser = "test/**/*.browser.test.ts";
const onRecordings = "test/**/*.recordings.test.ts";
const onCatalog = "test/**/*.catalog.test.ts";
const onLlama = "test/**/*.llama.test.ts";
const onlyLong = "test/**/*.long.test.ts";
const slow = { testTimeout: 60_000, hookTimeout: 60_000 };

/** The test files that have a longer form: those that import test/support/long.ts. */
const alsoLong = globSync("test/**/*.test.ts", { cwd: root })
  .filter((path) => readFileSync(join(root, path), "utf8").includes("/support/long.ts"))
  .map((path) => path.replaceAll("\\", "/"));

export default defineConfig({
  resolve: {
    alias: [
      { find: "#script-engine", replacement: `${source}/scripts/sandbox/load-node.ts` },
      { find: /^turnlog$/, replacement: `${source}/index.ts` },
      { find: /^turnlog\/(.+)$/, replacement: `${source}/$1/index.ts` },
    ],
  },
  test: {
    globalSetup: ["scripts/build-playground.js", "scripts/build-engine.js"],
    // `npm test` and `npm run test:long` ask for more, because many of their tests wait for a timer or another process.
    maxWorkers: 2,
    // A worker loads the source, miniflare and wrangler once for all its files.
    isolate: false,
    setupFiles: "test/support/setup.ts",
    fsModuleCache: true,
    silent: "passed-only",
    projects: [
      {
        extends: true,
        test: {
          name: "node",
          include: ["test/**/*.test.ts"],
          exclude: [onWorkerd, inBrowser, onRecordings, onCatalog, onLlama, onlyLong],
          testTimeout: 20_000,
        },
      },
      { extends: true, test: { name: "workerd", include: [onWorkerd], ...slow } },
      {
        extends: true,
        test: {
          name: "long",
          include: [onlyLong, ...alsoLong],
          env: { LONG_TESTS: "1" },
          ...slow,
          testTimeout: 600_000,
        },
      },
      { extends: true, test: { name: "browser", include: [inBrowser], isolate: true, ...slow } },
      { extends: true, test: { name: "catalog", include: [onCatalog], ...slow } },
      { extends: true, test: { name: "llama", include: [onLlama], ...slow } },
      { extends: true, test: { name: "recordings", include: [onRecordings], ...slow } },
    ],
  },
});
