import { afterAll, beforeAll, expect, test } from "vitest";
import { consent, createBrowser, startOAuthMock } from "../../support/oauth.ts";
import { startKillable } from "../../worker/object/killable.ts";
import { until, userAt, WORKER } from "./support.ts";

let mock;
let worker;
beforeAll(async () => {
  mock = await startOAuthMock();
  worker = await startKillable({ ...WORKER, vars: { MCP_URL: mock.url } });
});
afterAll(async () => {
  mock.close();
  await worker.close();
});

async function restart() {
  await worker.kill();
  await worker.start();
}

async function waitingUser(content = "whoami") {
  const user = userAt(worker.url);
  const chat = user.chat();
  return { user, chat, link: await chat.linkFor(content), browser: createBrowser({ session: user.token }) };
}

/** Kills the worker when the authorization server has issued tokens, before the worker hears of them. */
async function losingTokens(request: () => Promise<unknown>) {
  const killed = Promise.withResolvers();
  mock.beforeTokenAnswer = () => {
    mock.beforeTokenAnswer = undefined;
    return worker.kill().then(killed.resolve);
  };
  await Promise.allSettled([request(), killed.promise]);
  await worker.start();
}

test("a call and a sub-agent's call go on after a kill while the user is at the consent page", async () => {
  const { user, chat, link, browser } = await waitingUser();
  const parent = user.chat();
  await parent.linkFor("delegate whoami");
  const { next } = await browser.get(link);
  await restart();
  await browser.get(await consent(next, "ada"));
  expect([await chat.reply(), await parent.reply()]).toEqual(["ada", "ada"]);
  await chat.admin.log();
});

test("after a kill between storing the tokens and telling the call, the alarm tells it, and it runs once", async () => {
  const { user, chat, link, browser } = await waitingUser();
  await fetch(`${worker.url}/test/down`, { method: "POST" });
  expect((await browser.signIn(link, "bea")).status).toBe(200);
  await restart();
  // No request is sent, so only the alarm can have done this.
  await until(() => mock.ran.includes("bea: whoami"));
  expect(await chat.reply()).toBe("bea");
  expect(mock.ran.filter((call) => call.startsWith("bea"))).toHaveLength(1);
  await until(async () => (await user.stored()).alarm === null);
});

test("after a kill during the exchange of the code, the link still works", async () => {
  const { chat, link, browser } = await waitingUser();
  const callback = await consent((await browser.get(link)).next, "cy");
  await losingTokens(() => browser.get(callback));
  expect((await browser.get(callback)).html).toContain("Open the link again");
  await browser.signIn(link, "cy");
  expect(await chat.reply()).toBe("cy");
});

test("a code that waits for its confirmation, and a rotated token, outlive a kill", async () => {
  const { user, chat, link } = await waitingUser();
  const { code } = await createBrowser().signIn(link, "dee");
  await restart();
  await user.client.confirm(code);
  expect(await chat.reply()).toBe("dee");
  mock.expireAccessTokens();
  expect((await chat.ask("whoami")).content).toBe("dee");
  await restart();
  mock.expireAccessTokens();
  expect((await chat.ask("whoami")).content).toBe("dee");
});

test("a kill that loses a refresh's answer leads to a new sign-in", async () => {
  const { user, chat, link, browser } = await waitingUser();
  await browser.signIn(link, "eve");
  await chat.reply();
  mock.expireAccessTokens();
  await losingTokens(() => chat.ask("whoami"));
  const next = user.chat();
  await browser.signIn(await next.linkFor("whoami"), "eve");
  expect(await next.reply()).toBe("eve");
});
