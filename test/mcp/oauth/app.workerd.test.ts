import { createClient } from "turnlog/client";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { consent, createBrowser, startOAuthMock } from "../../support/oauth.ts";
import { startWorker } from "../../support/workerd.ts";
import { expectNoSecrets, until, userAt, WORKER } from "./support.ts";

const PAGE_ORIGIN = "https://page.test";
let mock;
let worker;
beforeAll(async () => {
  mock = await startOAuthMock();
  worker = await startWorker({ ...WORKER, vars: { MCP_URL: mock.url, ORIGINS: [PAGE_ORIGIN] } });
});
afterEach(() => Object.assign(mock, { intercept: undefined, beforeTokenAnswer: undefined, expiresIn: 3_600 }));
afterAll(async () => {
  mock.close();
  await worker.close();
  expectNoSecrets(mock.secrets, worker.logs);
});

/** A new user, whose first message waits for a sign-in. */
async function waitingUser(content = "whoami", owner?: string) {
  const user = userAt(worker.url, owner);
  const chat = user.chat();
  return { user, chat, link: await chat.linkFor(content), browser: createBrowser({ session: user.token }) };
}

async function signedInUser(account: string) {
  const { user, chat, link, browser } = await waitingUser();
  await browser.signIn(link, account);
  expect(await chat.reply()).toBe(account);
  return { user, chat, browser };
}

const postCode = (url: string, headers: object, code: unknown) =>
  fetch(url, {
    method: "POST",
    headers: { ...headers, "content-type": "application/json" },
    body: JSON.stringify({ code }),
  });
const count = (request: string) => mock.seen.filter((seen) => seen === request).length;

describe("a user asks, signs in, and gets the answer without typing again", () => {
  test("with a session cookie, the link redirects at once, and works only once", async () => {
    const { chat, link, browser } = await waitingUser();
    const opened = await browser.get(link);
    expect(opened.status).toBe(302);
    const callback = await consent(opened.next, "ada");
    const page = await browser.get(callback);
    expect([page.status, page.html]).toEqual([200, expect.stringContaining("You are signed in to 127.0.0.1")]);
    expect(await chat.reply()).toBe("ada");
    expect((await browser.get(link)).status).toBe(404);
    expect((await browser.get(callback)).status).toBe(404);
    await chat.admin.log();
  });

  test("with a bearer token on another origin, the page confirms the window that it opened", async () => {
    const { user, chat, link } = await waitingUser();
    const browser = createBrowser();
    const { code, next, html } = await browser.get(`${link}?window`);
    expect(html).toContain(`data-origins="${worker.url} ${PAGE_ORIGIN}"`);
    const preflight = await fetch(link, { method: "OPTIONS", headers: { origin: PAGE_ORIGIN } });
    expect(preflight.headers.get("access-control-allow-origin")).toBe(PAGE_ORIGIN);
    expect((await postCode(link, { ...user.headers, origin: "https://other.test" }, code)).status).toBe(403);
    expect((await postCode(link, { ...user.headers, origin: PAGE_ORIGIN }, code)).status).toBe(200);
    expect((await browser.get(await consent(next, "bea"))).html).toContain("You are signed in");
    expect(await chat.reply()).toBe("bea");
  });

  test.each([
    ["as shown", (code) => code],
    ["in small letters, with spaces and backticks", (code) => ` \`${code.toLowerCase().replaceAll("-", " ")}\`\n`],
  ])("in a chat channel, the user types the last page's code %s", async (_, typed) => {
    const { user, chat, link } = await waitingUser();
    const exchanges = count("authorization_code");
    const { code, html } = await createBrowser().signIn(link, "cy");
    expect(html).toContain("Never give the code to another person");
    expect(count("authorization_code")).toBe(exchanges);
    const confirmed = await fetch(`${worker.url}/test/confirm/${user.id}`, { method: "POST", body: typed(code) });
    expect(await confirmed.json()).toMatchObject({ name: "tracker", scope: "read" });
    expect(await chat.reply()).toBe("cy");
    await expect(user.client.confirm(code)).rejects.toMatchObject({ code: "not_found" });
  });

  test("several conversations and a sub-agent share one link, and all go on", async () => {
    const { user, chat, link, browser } = await waitingUser();
    const others = [user.chat(), user.chat(), user.chat()];
    const links = await Promise.all(others.map((other, at) => other.linkFor(at ? "whoami" : "delegate whoami")));
    expect(links).toEqual([link, link, link]);
    await browser.signIn(link, "dee");
    expect(await Promise.all([chat, ...others].map(({ reply }) => reply()))).toEqual(["dee", "dee", "dee", "dee"]);
    for (const { admin } of others) await admin.log();
  });

  test.each(["whoami", "delegate whoami"])(
    "an open page's view gets the link of %j, and then the reply",
    async (text) => {
      const { headers, token } = userAt(worker.url);
      let failures = 0;
      // The first request for the link fails.
      const flaky = (url, init) =>
        url.includes("limit=1") && !failures++ ? Promise.reject(new Error()) : fetch(url, init);
      const chat = createClient({ url: worker.url, headers, fetch: flaky, retryMs: 10 }).chat();
      onTestFinished(chat.subscribe(() => {}));
      await until(() => chat.getSnapshot().connection === "open");
      await chat.send(text);
      const link = await until(() => chat.getSnapshot().pendingCalls[0]?.url);
      await chat.setTitle("A later event");
      await until(() => chat.getSnapshot().title === "A later event");
      expect(chat.getSnapshot().pendingCalls[0].url).toBe(link);
      await createBrowser({ session: token }).signIn(link, "flo");
      await until(() => chat.getSnapshot().messages.at(-1).content === "flo");
      expect(chat.getSnapshot().pendingCalls).toEqual([]);
    },
  );

  test("a link that was opened in two tabs finishes in the first", async () => {
    const { user, chat, link } = await waitingUser();
    const browser = createBrowser();
    const first = await browser.get(link);
    await browser.get(link);
    await user.client.confirm((await browser.get(await consent(first.next, "eve"))).code);
    expect(await chat.reply()).toBe("eve");
  });
});

describe("a link that is passed on attaches nobody's account", () => {
  async function expectStillWaiting({ user, chat, link, browser }) {
    expect(await user.client.list()).toEqual([]);
    expect(mock.accounts()).not.toContain("other");
    await browser.signIn(link, "own");
    expect(await chat.reply()).toBe("own");
  }

  test("another user of the app is refused, by cookie and by token", async () => {
    const waiting = await waitingUser();
    const other = userAt(worker.url);
    const browser = createBrowser({ session: other.token });
    expect((await browser.get(waiting.link)).status).toBe(403);
    const { code, next } = await browser.get(`${waiting.link}?window`);
    expect((await postCode(waiting.link, other.headers, code)).status).toBe(403);
    expect((await postCode(waiting.link, {}, code)).status).toBe(401);
    expect((await browser.get(await consent(next, "other"))).status).toBe(403);
    await expectStillWaiting(waiting);
  });

  test("an unknown visitor's sign-in is never exchanged, and its code is of no use to anyone else", async () => {
    const waiting = await waitingUser();
    const { code } = await createBrowser().signIn(waiting.link, "other");
    await expect(userAt(worker.url).client.confirm(code)).rejects.toMatchObject({ code: "not_found" });
    // The sender knows only the code of their own browser.
    const own = await createBrowser().get(`${waiting.link}?window`);
    await postCode(waiting.link, waiting.user.headers, own.code);
    await expect(waiting.user.client.confirm(own.code)).rejects.toMatchObject({ code: "not_found" });
    await expectStillWaiting(waiting);
  });

  test("the authorization server's address is of no use in another browser, nor is another browser's callback", async () => {
    const waiting = await waitingUser();
    const { next } = await waiting.browser.get(waiting.link);
    expect((await createBrowser().get(await consent(next, "other"))).status).toBe(403);
    const elsewhere = await createBrowser().get(waiting.link);
    expect((await waiting.browser.get(await consent(elsewhere.next, "other"))).status).toBe(403);
    await expectStillWaiting(waiting);
  });

  test("an unknown visitor's denial does not end the sign-in, and a preview of the link stores nothing", async () => {
    const waiting = await waitingUser();
    const before = await waiting.user.stored();
    expect((await createBrowser().signIn(waiting.link, undefined)).status).toBe(409);
    expect(await waiting.user.stored()).toEqual(before);
    await expectStillWaiting(waiting);
  });

  test.each(["whoami", "delegate whoami"])(
    "a member sees no link for %j, cannot answer, and gets no token",
    async (text) => {
      const { chat, link, browser } = await waitingUser(text, "team");
      const member = userAt(worker.url, "team").chat(chat.id);
      const state = await member.state();
      expect(state.pendingCalls).toMatchObject([{ kind: "signIn" }]);
      const seen = [state, await member.json("GET", "/events"), await (await member.request("GET", "/export")).text()];
      expect(JSON.stringify(seen)).not.toContain(link.split(".").at(-1));
      expect((await chat.state()).pendingCalls[0].url).toBe(link);
      expect((await member.request("POST", `/calls/${state.pendingCalls[0].id}`, { result: true })).status).toBe(403);
      await browser.signIn(link, "first");
      expect(await chat.reply()).toBe("first");
      expect(await member.linkFor(text)).not.toBe(link);
    },
  );
});

describe("the pages", () => {
  test("a denial ends the call, and the authorization server's text stays text", async () => {
    const { chat, link, browser } = await waitingUser();
    const callback = new URL(await consent((await browser.get(link)).next, undefined));
    callback.searchParams.set("error_description", '<img src=x onerror="alert(1)">');
    const { status, html, headers } = await browser.get(callback.href);
    expect([status, html]).toEqual([409, expect.stringContaining("&lt;img src=x onerror=&quot;")]);
    expect(html).not.toContain("<img");
    expect(Object.fromEntries(headers)).toMatchObject({
      "content-security-policy": expect.stringMatching(/default-src 'none'.*frame-ancestors 'none'/),
      "cache-control": "no-store",
      "referrer-policy": "no-referrer",
    });
    expect(await chat.reply()).toContain("was denied");
  });

  test("an outage of the token endpoint leaves the link open", async () => {
    const { chat, link, browser } = await waitingUser();
    mock.intercept = ({ url }) => (url.endsWith("/token") ? new Response("Down", { status: 502 }) : undefined);
    expect((await browser.signIn(link, "fay")).html).toContain("Open the link again");
    mock.intercept = undefined;
    await browser.signIn(link, "fay");
    expect(await chat.reply()).toBe("fay");
  });

  test("a mangled link or callback gets a page, and a bad body an error", async () => {
    const { headers } = userAt(worker.url);
    for (const path of ["sign-in/x", `sign-in/${"a".repeat(24)}.${"0".repeat(32)}`, "callback", "callback?state=%00"]) {
      const { status, html } = await createBrowser().get(`${worker.url}/mcp/${path}`);
      expect([status, html]).toEqual([404, expect.stringContaining("This link has expired")]);
    }
    expect((await postCode(`${worker.url}/mcp/connections`, headers, 7)).status).toBe(400);
    expect((await fetch(`${worker.url}/mcp/connections`)).status).toBe(401);
  });
});

describe("the credentials object", () => {
  test("conversations that need a refresh at once use the rotating token once", async () => {
    const { user } = await signedInUser("gil");
    const refreshes = count("refresh_token");
    const chats = [user.chat(), user.chat(), user.chat()];
    let refused = 0;
    mock.expireAccessTokens();
    const allHaveAsked = Promise.withResolvers();
    // The server refuses the old token only when each conversation has sent it.
    mock.intercept = ({ url }) => {
      if (url === mock.url && ++refused === chats.length) allHaveAsked.resolve();
      return allHaveAsked.promise;
    };
    const results = await Promise.all(chats.map(({ ask }) => ask("whoami")));
    expect(results.map(({ content }) => content)).toEqual(["gil", "gil", "gil"]);
    expect(count("refresh_token")).toBe(refreshes + 1);
    mock.expireAccessTokens();
    expect((await chats[0].ask("whoami")).content).toBe("gil");
  });

  test("the alarm ends a sign-in that has expired, fails its call, and leaves nothing", async () => {
    const user = userAt(worker.url);
    const chat = user.chat("hasty");
    await chat.ask("whoami");
    expect(await chat.reply()).toContain("expired before the user finished it");
    await expect.poll(user.stored).toEqual({ rows: {}, alarm: null });
  });

  test("a user lists only their own connections, and signing out revokes the tokens and leaves nothing", async () => {
    const { user, chat } = await signedInUser("hal");
    const [connection] = await user.client.list();
    const server = new URL(mock.url).origin;
    const signedInAt = expect.any(Number);
    expect(connection).toEqual({ id: expect.any(String), server, name: "tracker", scope: "read", signedInAt });
    const other = userAt(worker.url);
    expect(await other.client.list()).toEqual([]);
    expect(await other.client.signOut(connection.id)).toEqual({ revoked: false });
    expect(await other.stored()).toEqual({ rows: {}, alarm: null });

    expect(await user.client.signOut(connection.id)).toEqual({ revoked: true });
    expect(mock.accounts()).not.toContain("hal");
    expect(await user.stored()).toEqual({ rows: {}, alarm: null });
    await chat.linkFor("whoami");
  });

  test("erasing deletes the tokens although the authorization server is down, and ends an open sign-in", async () => {
    const { user, chat, browser } = await signedInUser("ida");
    const link = await chat.linkFor("write");
    mock.intercept = async (request) => new Response(await request.text(), { status: 503 });
    await user.client.erase();
    expect(await user.stored()).toEqual({ rows: {}, alarm: null });
    expect(await chat.reply()).toContain("the user signed out");
    expect((await browser.get(link)).status).toBe(404);
  });

  test("no secret is in the log, an export or a past request, although the server echoes its token", async () => {
    const { user, chat, link, browser } = await waitingUser("echo");
    const page = await browser.signIn(link, "jo");
    expect(await chat.reply()).toBe("Got [redacted]");
    const log = await chat.admin.log();
    const { seq } = log.findLast(({ desc }) => desc.type === "AssistantMessage");
    const request = await chat.admin.json("GET", `/requests/${seq}?private=1`);
    expect(JSON.stringify(request)).toContain("Got [redacted]");
    const exported = await (await chat.admin.request("GET", "/export?private=1")).text();
    expectNoSecrets(mock.secrets, log, request, exported, page.html, await user.client.list());
  });
});
