import type { Browser, BrowserContextOptions, Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";

export const eventually = (read: () => unknown) => expect.poll(read, { timeout: 30_000, interval: 20 });

/** A new tab. The test fails if the page throws, breaks its Content-Security-Policy or asks another origin for anything. */
export async function openPage(browser: Browser, url: string, options?: BrowserContextOptions) {
  const context = await browser.newContext(options);
  const page = await context.newPage();
  const faults: string[] = [];
  page.on("pageerror", ({ message }) => faults.push(message));
  page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

export const composer = (page: Page) => page.getByRole("textbox", { name: "Message", exact: true });
export const click = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).last().click();

export async function send(page: Page, text: string, key = "Enter") {
  await composer(page).fill(text);
  await composer(page).press(key);
}

/** Waits until the page shows this status and these messages, the reply in progress included. */
export function shows(page: Page, status: string, ...texts: string[]) {
  return eventually(async () => [
    await page.getByRole("status").textContent(),
    ...(await page.locator(".chat .user > p, .markdown").allTextContents()),
  ]).toEqual([status, ...texts]);
}
