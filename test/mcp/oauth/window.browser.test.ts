import { once } from "node:events";
import { createServer } from "node:http";
import { build } from "esbuild";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { launchBrowser } from "../../app/playground/site.ts";
import { startOAuthMock } from "../../support/oauth.ts";
import { startWorker } from "../../support/workerd.ts";
import { userAt, WORKER } from "./support.ts";

let mock;
let worker;
let browser;
let pageServer;
/** The app lists this origin. It is on another site than the app, so the two share no cookie. */
let listed;

beforeAll(async () => {
  const { outputFiles } = await build({
    entryPoints: ["src/client/sign-in/index.ts"],
    bundle: true,
    globalName: "turnlog",
    write: false,
  });
  pageServer = createServer(({ url }, response) => {
    const policy = url === "/isolated" ? "same-origin" : "same-origin-allow-popups";
    response.writeHead(200, { "content-type": "text/html", "cross-origin-opener-policy": policy });
    response.end(`<button>Sign in</button><script>${outputFiles[0].text}</script>`);
  });
  await once(pageServer.listen(0, "127.0.0.1"), "listening");
  listed = `http://localhost:${pageServer.address().port}`;
  mock = await startOAuthMock();
  worker = await startWorker({ ...WORKER, vars: { MCP_URL: mock.url, ORIGINS: [listed] } });
  browser = await launchBrowser();
});
afterAll(async () => {
  await browser.close();
  await worker.close();
  mock.close();
  pageServer.close();
});

/** Clicks a button that calls `signIn` for a new user's waiting call, on a page that has that user's token or `headers`. */
async function clickSignIn(pageUrl: string, headers?: object) {
  const user = userAt(worker.url);
  const chat = user.chat();
  const link = await chat.linkFor("whoami");
  const context = await browser.newContext();
  onTestFinished(() => context.close());
  const page = await context.newPage();
  await page.goto(pageUrl);
  await page.evaluate(
    ([url, headers, link]) => {
      window.client = turnlog.createSignInClient({ url, headers });
      window.messages = [];
      addEventListener("message", ({ data }) => messages.push(data));
      document.querySelector("button").onclick = () => {
        window.outcome = client.signIn({ url: link }).catch(({ code }) => code);
      };
    },
    [worker.url, headers ?? user.headers, link],
  );
  const [popup] = await Promise.all([context.waitForEvent("page"), page.click("button")]);
  return { chat, page, popup, outcome: () => page.evaluate(() => window.outcome) };
}

async function allow(popup, account: string) {
  await popup.getByLabel("Account").fill(account);
  await popup.getByRole("button", { name: "Allow" }).click();
}

test("on another site, with a bearer token, one call signs in, also with a restart in the middle", async () => {
  const { chat, popup, outcome } = await clickSignIn(listed);
  expect(await outcome()).toEqual({ confirmed: true });
  await popup.getByLabel("Account").waitFor();
  await worker.restart();
  await allow(popup, "ada");
  await popup.getByText("You are signed in").waitFor();
  expect(await chat.reply()).toBe("ada");
});

test("a window that cannot reach its page ends with a code, which the page confirms", async () => {
  const { chat, page, popup, outcome } = await clickSignIn(`${listed}/isolated`);
  expect(await outcome()).toEqual({ confirmed: false });
  await popup.getByRole("link", { name: "Continue" }).click();
  await allow(popup, "bea");
  await page.evaluate((code) => client.confirm(code), await popup.locator("code").textContent());
  expect(await chat.reply()).toBe("bea");
});

test("a page that the window may not write to learns that it needs the code, while the window still shows it", async () => {
  const { popup, outcome } = await clickSignIn(listed.replace("localhost", "127.0.0.1"));
  await popup.getByRole("link", { name: "Continue" }).click();
  await allow(popup, "cem");
  expect(await outcome()).toEqual({ confirmed: false });
  expect(await popup.locator("code").textContent()).toMatch(/^\w{4}-\w{4}-\w{4}$/);
});

test("another user's page is refused, and its window is closed", async () => {
  const { popup, outcome } = await clickSignIn(listed, userAt(worker.url).headers);
  expect(await outcome()).toBe("forbidden");
  await expect.poll(() => popup.isClosed()).toBe(true);
});

test("a page on an origin that the app does not list gets no code from the window", async () => {
  const { page, popup, outcome } = await clickSignIn(listed.replace("localhost", "127.0.0.1"));
  await popup.waitForURL(/sign-in/);
  expect(await popup.evaluate(() => opener)).toBeNull();
  await popup.close();
  expect(await outcome()).toEqual({ confirmed: false });
  expect(await page.evaluate(() => window.messages)).toEqual([]);
});
