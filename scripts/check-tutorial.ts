// Follows docs/tutorial.md in an empty folder, with the page's own files and commands. It is part of check:package.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Page } from "playwright-core";
import manifest from "../package.json" with { type: "json" };
import { launchBrowser } from "../test/app/playground/site.ts";
import { blocksOf } from "../test/support/manual.ts";
import { startProvider } from "../test/support/provider.ts";
import { runToEnd, withDevServer } from "./dev-server.ts";
import { install, scratch, tarball } from "./packed.ts";

const project = join(scratch, "tutorial");
const shell = (commands: string): string => execSync(`set -e\n${commands}`, { cwd: project, encoding: "utf8" }).trim();
const serve = (use: (url: string) => Promise<void>): Promise<void> =>
  withDevServer(project, [join(project, "node_modules/.bin/wrangler"), "dev"], use);

/** Gives the token that the page's commands print. */
function setUp(): string {
  mkdirSync(project);
  const [init = "", ...installs] = blocksOf("tutorial", "1. Install", "sh")[0].trim().split("\n");
  shell(init);
  const versions: Record<string, string> = { ...manifest.devDependencies, turnlog: `file:${tarball}` };
  const names = installs.flatMap((line) => line.replace(/^npm install (--save-dev )?/, "").split(" "));
  install(project, ...names.map((name) => `${name}@${versions[name]}`));

  for (const [heading, language] of [
    ["2. Write the agent", "ts"],
    ["2. Write the agent", "toml"],
    ["3. Write the page", "tsx"],
    ["3. Write the page", "html"],
    ["4. Run it", "js"],
  ] as const) {
    const [code] = blocksOf("tutorial", heading, language);
    const path = join(project, code.split(/\s/)[1] ?? "");
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, code);
  }
  return shell(blocksOf("tutorial", "4. Run it", "sh")[0]);
}

async function askForRefund(page: Page, url: string): Promise<void> {
  await page.goto(url);
  await page.getByLabel("Message").fill("Refund order 42");
  await page.keyboard.press("Enter");
  await page.getByText('refund {"order":"42"}').waitFor();
}

async function usePlayground(page: Page, url: string, token: string): Promise<void> {
  await page.goto(`${url}/playground#chat=first`);
  await page.getByLabel("API token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("main").getByText("Denied", { exact: true }).waitFor();
  await page.locator("textarea").fill("Hello");
  await page.keyboard.press("Enter");
  await page.getByText("I am a script.").first().waitFor();
}

export async function checkTutorial(): Promise<void> {
  const token = setUp();
  const browser = await launchBrowser();
  const provider = await startProvider((_, reply) => {
    reply.text("How can I help?");
    reply.finish();
  });
  try {
    const page = await browser.newPage();
    page.on("dialog", (dialog) => void dialog.accept(token));
    await serve(async (url) => {
      await askForRefund(page, url);
      await page.getByRole("button", { name: "Deny" }).click();
      await page.getByText(/denied/i).waitFor();
      await usePlayground(page, url, token);
      await askForRefund(page, url);
    });

    // The last step runs on loopback, with the key of a mock provider. The approval has to outlast the restart.
    appendFileSync(join(project, ".dev.vars"), `OPENAI_API_KEY=test\nOPENAI_BASE_URL=${provider.baseURL}\n`);
    const [deploy, smoke = ""] = blocksOf("tutorial", "5. Deploy it", "sh");
    assert.match(shell(`${deploy.trim().split("\n").at(-1)} --dry-run`), /JWT_SECRET.*OPENAI_API_KEY/s);
    await serve(async (url) => {
      await page.goto(url);
      await page.getByRole("button", { name: "Approve" }).click();
      await page.getByText("How can I help?").waitFor();
      assert.match(provider.requests[0]?.body.messages.at(-1)?.content ?? "", /Order 42 is refunded/);

      assert.match(smoke, /^npx turnlog smoke https:\S+ /);
      await runToEnd(project, ["sh", "-c", smoke.replace(/https:\S+/, url)]);
    });
  } finally {
    await browser.close();
    await provider.close();
  }
  console.log("The tutorial's page and playground worked in Chromium, and its worker passed the smoke test.");
}
