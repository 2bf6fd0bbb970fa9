import type { Browser, BrowserContextOptions, Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";

export const eventually = (read: () => unknown) => expect.poll(read, { timeout: 30_000, interval: 20 });

/** A new tab. The test fails if the page throws, breaks its Content-Security-Policy or asks another origin for anything. */
export async function openPage(
  browser: Browser,
  url: string,
  options?: BrowserContextOptions,
  prepare?: (page: Page) => unknown,
) {
  const context = await browser.newContext(options);
  const page = await context.newPage();
  const faults: string[] = [];
  page.on("pageerror", ({ message }) => faults.push(message));
  page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await prepare?.(page);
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

export const PHONE = { viewport: { width: 360, height: 700 }, isMobile: true, hasTouch: true };

/** Each card of the timeline, as its title and its state. */
export const cards = (page: Page) =>
  page
    .locator(".turn > header")
    .evaluateAll((all) => all.map((header) => [...header.children].map((part) => part.textContent).join(": ")));

/** Each tool call's card in the chat, as its name and its state. */
export const calls = (page: Page) =>
  page
    .locator(".chat .tool > details > summary > .mark")
    .evaluateAll((all) => all.map((mark) => `${mark.nextElementSibling.textContent} ${mark.ariaLabel}`));

export const focused = (page: Page) =>
  page.evaluate(
    () => document.activeElement?.getAttribute("aria-label") ?? document.activeElement?.textContent?.trim(),
  );

/** Presses a key until focus is on the control with this name. */
export async function tabTo(page: Page, name: string, key = "Tab", most = 25) {
  for (let presses = 0; presses < most && !(await focused(page))?.startsWith(name); presses++)
    await page.keyboard.press(key);
  expect(await focused(page)).toContain(name);
}

export function setHidden(page: Page, hidden: boolean) {
  return page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, hidden);
}

/** Waits until what has been rendered is laid out, and its observers have run. */
export const nextFrame = (page: Page) =>
  page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
