import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startManualProvider } from "../../client/manual-provider.ts";
import { click, openPage, send, shows } from "./page.ts";
import { launchBrowser, startSite } from "./site.ts";

let browser;

beforeAll(async () => {
  browser = await launchBrowser();
});
afterAll(() => browser?.close());

async function openSite(vars) {
  const site = await startSite(vars);
  onTestFinished(site.close);
  return openPage(browser, site.url);
}

test("a deployed worker asks for its token, and the tab keeps it until it signs out", async () => {
  const provider = await startManualProvider();
  onTestFinished(provider.close);
  const page = await openSite({ API_TOKEN: "right", OPENAI_BASE_URL: provider.baseURL, OPENAI_MODEL: "test" });
  await page.getByLabel("API token").fill("wrong");
  await click(page, "Continue");
  expect(await page.getByRole("alert").textContent()).toContain("not valid");

  await page.getByLabel("API token").fill("right");
  await page.keyboard.press("Enter");
  await send(page, "echo in");
  await shows(page, "idle", "echo in", "in");
  await page.reload();
  await shows(page, "idle", "echo in", "in");
  expect(page.url()).not.toContain("right");

  await click(page, "Sign out (playground)");
  await page.getByLabel("API token").waitFor();
  expect(await page.evaluate(() => sessionStorage.length + localStorage.length)).toBe(0);
});

test("a worker with no settings says which to set", async () => {
  const page = await openSite({});
  expect(await page.getByRole("alert").textContent()).toMatch(/API_TOKEN.*OPENAI_API_KEY/);
});

test("the page says when the demo model is answering", async () => {
  const page = await openSite({ LOCAL_DEV: "true" });
  await page.getByText("Demo model:").waitFor();
  await page.getByRole("button", { name: "Call tools" }).click();
  expect(await page.locator(".history .markdown strong").textContent()).toBe("35");
});
