import { existsSync } from "node:fs";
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

/** A worker of a user's own, with the page under a path. See worker.ts. */
export async function startSite(
  vars: Record<string, string>,
  { entry = "test/app/playground/worker.ts", objects = {} } = {},
) {
  const worker = await startWorker({
    entry,
    vars,
    objects: { CONVERSATION: "Conversation", INDEX: "ConversationIndex", ...objects },
  });
  return { ...worker, api: `${worker.url}/teams/blue/agent`, page: `${worker.url}/teams/blue/agent/tools/play` };
}
