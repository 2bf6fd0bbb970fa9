import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const source = fileURLToPath(new URL("src", import.meta.url));
const onWorkerd = "test/**/*.workerd.test.ts";
const inBrowser = "test/**/*.browser.test.ts";
const onRecordings = "test/**/*.recordings.test.ts";
const onLlama = "test/**/*.llama.test.ts";
const slow = { testTimeout: 60_000, hookTimeout: 60_000 };

export default defineConfig({
  resolve: {
    alias: [
      { find: /^turnlog$/, replacement: `${source}/index.ts` },
      { find: /^turnlog\/(.+)$/, replacement: `${source}/$1/index.ts` },
    ],
  },
  test: {
    globalSetup: "scripts/build-playground.js",
    maxWorkers: 2,
    silent: "passed-only",
    projects: [
      {
        extends: true,
        test: {
          name: "node",
          include: ["test/**/*.test.ts"],
          exclude: [onWorkerd, inBrowser, onRecordings, onLlama],
          testTimeout: 20_000,
        },
      },
      { extends: true, test: { name: "workerd", include: [onWorkerd], ...slow } },
      { extends: true, test: { name: "browser", include: [inBrowser], ...slow } },
      { extends: true, test: { name: "llama", include: [onLlama], ...slow } },
      { extends: true, test: { name: "recordings", include: [onRecordings], ...slow } },
    ],
  },
});
