import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { startWorker } from "../../support/workerd.ts";

/** Among other things, these keep Chromium from calling home. */
const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export function launchBrowser() {
  const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("Install chromium, or set CHROMIUM to the path of Chromium or Chrome.");
  return chromium.launch({ executablePath, args: FLAGS });
}

/** A worker, by default the shipped one, behind a fresh build of the playground. */
export async function startSite(vars: Record<string, string>, entry = "src/app/index.ts") {
  const directory = mkdtempSync(join(tmpdir(), "turnlog-assets-"));
  execFileSync(process.execPath, ["scripts/build-playground.js", directory]);
  const worker = await startWorker({
    entry,
    vars,
    objects: { CONVERSATION: "Conversation", INDEX: "ConversationIndex" },
    miniflare: {
      assets: { directory, routerConfig: { has_user_worker: true } },
      ratelimits: { LIMITER: { namespace_id: "1", simple: { limit: 100, period: 60 } } },
    },
  });
  return {
    url: worker.url,
    restart: worker.restart,
    async close() {
      await worker.close();
      rmSync(directory, { recursive: true, force: true });
    },
  };
}
