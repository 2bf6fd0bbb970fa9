import { SignJWT } from "jose";
import { expect, test } from "vitest";
import { useShipped } from "../shipped.ts";
import { cards, click, composer, eventually, nextFrame, openPage, PHONE, send, shows } from "./page.ts";
import { useStage } from "./stage.ts";

const JWT_SECRET = "a secret that is long enough for HS256";
const stage = useStage({ JWT_SECRET });

const jwt = (sub = "member") =>
  new SignJWT({ sub }).setProtectedHeader({ alg: "HS256" }).setExpirationTime("1h").sign(Buffer.from(JWT_SECRET));
const openOwn = (path: string, prepare?) => openPage(stage.browser, stage.site.url + path, {}, prepare);
const openShipped = async (vars, options?) => openPage(stage.browser, (await useShipped(vars)).url, options);
const openDeployed = (options?) =>
  openShipped({ API_TOKEN: "right", OPENAI_BASE_URL: stage.provider.baseURL, OPENAI_MODEL: "test" }, options);

async function signIn(page, token: string) {
  await page.getByLabel("API token").fill(token);
  await page.keyboard.press("Enter");
}

test("a deployed worker asks for its token, answers each wrong one, and the tab keeps it until it signs out", async () => {
  const page = await openDeployed();
  await page.getByLabel("User id").fill("someone");
  await signIn(page, "wrong");
  await page.getByRole("alert").getByText("That token is not valid.").waitFor();
  await signIn(page, "worse");
  await page.getByRole("alert").getByText("not valid either").waitFor();
  await signIn(page, "right");
  await send(page, "echo in");
  await shows(page, "idle", "echo in", "in");
  await page.reload();
  await shows(page, "idle", "echo in", "in");
  expect(page.url()).not.toContain("right");

  await click(page, "Sign out (someone)");
  await page.getByLabel("API token").waitFor();
  expect(await page.evaluate(() => sessionStorage.length + localStorage.length)).toBe(0);
});

test("a token that has been changed is asked for in plain words, and the user's id and draft are kept", async () => {
  const page = await openDeployed();
  await page.getByLabel("User id").fill("someone");
  await signIn(page, "right");
  await shows(page, "idle");
  await page.route("**/chat/**", (route) =>
    route.continue({ headers: { ...route.request().headers(), authorization: "Bearer old" } }),
  );
  await send(page, "echo kept");
  await page.getByText("Your token is no longer valid.").waitFor();
  expect(await page.getByLabel("User id").inputValue()).toBe("someone");
  await page.unrouteAll();
  await signIn(page, "right");
  await composer(page).press("Enter");
  await shows(page, "idle", "echo kept", "kept");
});

test("another user who signs in after a token has stopped working sees no draft and no title of the first", async () => {
  const page = await openOwn("/members");
  await signIn(page, await jwt());
  await send(page, "echo Secret title");
  await shows(page, "idle", "echo Secret title", "Secret title");
  const refusal = { status: 401, json: { error: { code: "unauthorized", message: "Sign in." } } };
  await page.route("**/chat/*", (route) => route.fulfill(refusal), { times: 1 });
  await send(page, "Secret draft");
  await page.getByLabel("API token").waitFor();
  expect(await page.title()).toBe("turnlog playground");
  await signIn(page, await jwt("other"));
  await eventually(() => page.title()).toBe("New conversation · turnlog");
  expect(await composer(page).inputValue()).toBe("");
  expect(await page.evaluate(() => JSON.stringify(sessionStorage))).not.toContain("Secret");
});

test("on a phone, a long user id widens nothing, and every target is large enough", async () => {
  const page = await openDeployed(PHONE);
  await page.getByLabel("User id").fill("u".repeat(120));
  await signIn(page, "right");
  await composer(page).fill("echo one");
  await click(page, "Send");
  await shows(page, "idle", "echo one", "one");
  for (const panel of ["Chat", "Log", "Conversations"]) {
    await click(page, panel);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(PHONE.viewport.width);
    const small = (all) =>
      all.filter((one) => Math.min(one.offsetWidth, one.offsetHeight) < 44).map((one) => one.outerHTML);
    expect(await page.locator(":is(button, a, summary):visible").evaluateAll(small)).toEqual([]);
  }
});

test("a member signs in with a JWT, needs no index, and is offered nothing of an admin's", async () => {
  const page = await openOwn("/members");
  await signIn(page, await jwt());
  await send(page, "echo in");
  await eventually(() => cards(page)).toEqual(["echo in: completed"]);
  await page.getByText("give the app an index").waitFor();
  expect(await page.locator("button.span, button:has-text('Save for a test'), [role=alert]").count()).toBe(0);
  expect(await page.locator("h1").textContent()).toBe("echo in");

  const id = page.url().split("=")[1];
  await page.getByRole("link", { name: "New conversation" }).click();
  await shows(page, "idle");
  await page.getByLabel("Conversation id").fill(id);
  await click(page, "Open");
  await shows(page, "idle", "echo in", "in");
});

test("a cookie needs no prompt", async () => {
  const cookie = { name: "session", value: await jwt(), url: stage.site.url };
  const page = await openOwn("/members", (tab) => tab.context().addCookies([cookie]));
  await send(page, "echo in");
  await shows(page, "idle", "echo in", "in");
});

test("the app may be elsewhere and take its token in another header, and the page's settings stay text", async () => {
  const page = await openOwn("/keys");
  await signIn(page, "right");
  await shows(page, "idle");
  expect(await page.locator(".footnote").textContent()).toBe('"><img src=x>');
});

test("a page with no app behind it says what to set", async () => {
  expect(await (await openOwn("/lost")).getByRole("alert").textContent()).toMatch(/no agent at \/.*"api"/);
});

test("a worker with no settings says which to set", async () => {
  const page = await openShipped({});
  expect(await page.getByRole("alert").textContent()).toMatch(/API_TOKEN.*OPENAI_API_KEY/);
});

test("the page says when the demo model is answering", async () => {
  const page = await openShipped({ LOCAL_DEV: "true" });
  await page.getByText("Demo model:").waitFor();
  await page.getByRole("button", { name: "Call tools" }).click();
  expect(await page.locator(".history .markdown strong").textContent()).toBe("35");
});

test("on a phone, a welcome that is taller than the screen opens at its heading", async () => {
  const page = await openShipped({ LOCAL_DEV: "true" }, PHONE);
  await page.getByText("Every turn is a log").waitFor();
  await nextFrame(page);
  const [isTaller, top] = await page
    .locator(".chat .scroller")
    .evaluate((box) => [box.scrollHeight > box.clientHeight, box.scrollTop]);
  expect([isTaller, top]).toEqual([true, 0]);
});
