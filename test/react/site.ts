import { copyFileSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import type { Browser, Page } from "playwright-core";
import { createClient } from "turnlog/client";
import { afterAll, afterEach, beforeAll, expect, onTestFinished } from "vitest";
import { launchBrowser } from "../app/playground/site.ts";
import { startManualProvider } from "../client/manual-provider.ts";
import { startKillable } from "../worker/object/killable.ts";

const PAGE = "examples/react-chat/page";

/** The example runs on the `ai` that a user's install gives it, and the other pages on the newest. */
function aliasOf(main: string) {
  if (!main.startsWith(PAGE)) return undefined;
  const read = (folder: string) => JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const { version } = read("node_modules/ai-for-react");
  for (const folder of ["examples/react-chat", "node_modules/@ai-sdk/react"])
    expect(read(folder).dependencies.ai, folder).toBe(version);
  return { ai: "ai-for-react" };
}

/** For the calling file: a browser, and a worker that serves `main` on React's development build, where strict mode works. */
export function useSite(
  entry: string,
  main: string,
  moreOptions = async (): Promise<{ vars?: object; objects?: object }> => ({}),
) {
  let browser: Browser;
  const directory = mkdtempSync(join(tmpdir(), "turnlog-react-"));
  const site = {
    provider: undefined as unknown as Awaited<ReturnType<typeof startManualProvider>>,
    worker: undefined as unknown as Awaited<ReturnType<typeof startKillable>>,
    chat: (id: string) => createClient({ url: site.worker.url }).chat(id),
    /** A new tab. The test fails if the page throws, or React complains. */
    async open(query: Record<string, string>, prepare?: (page: Page) => unknown) {
      const page = await browser.newPage();
      const faults: string[] = [];
      page.on("pageerror", ({ message }) => faults.push(message));
      page.on("console", (line) => {
        if (line.type() === "error" && !line.text().startsWith("Failed to load resource")) faults.push(line.text());
      });
      onTestFinished(async () => {
        await page.close();
        expect(faults).toEqual([]);
      });
      await prepare?.(page);
      await page.goto(`${site.worker.url}/?${new URLSearchParams(query)}`);
      return page;
    },
  };
  beforeAll(async () => {
    await build({
      entryPoints: { main },
      tsconfig: "tsconfig.pages.json",
      alias: aliasOf(main),
      bundle: true,
      format: "esm",
      outdir: directory,
    });
    for (const file of ["index.html", "style.css"]) copyFileSync(join(PAGE, file), join(directory, file));
    browser = await launchBrowser();
    site.provider = await startManualProvider();
    const { vars, objects } = await moreOptions();
    site.worker = await startKillable({
      entry,
      objects: {
        CONVERSATION: "Conversation",
        ...(objects ?? (entry.startsWith("test/") && { INDEX: "ConversationIndex" })),
      },
      vars: { OPENAI_BASE_URL: site.provider.baseURL, OPENAI_MODEL: "test", ...vars },
      miniflare: { assets: { directory, routerConfig: { has_user_worker: true } } },
    });
  });
  afterEach(() => site.provider.reset());
  afterAll(async () => {
    await browser.close();
    await site.worker.close();
    await site.provider.close();
    rmSync(directory, { recursive: true });
  });
  return site;
}
