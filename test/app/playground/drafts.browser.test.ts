// Nothing that a user has written is lost, sent twice or shown to another user.
import { expect, test } from "vitest";
import { composer, eventually, send, shows } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage();
const textFile = (name: string) => ({ name, mimeType: "text/plain", buffer: Buffer.from(name) });

test("a reload keeps the draft and its file, and sends each message that was on its way once", async () => {
  const page = await stage.open();
  await shows(page, "idle");
  // The first message arrives and gets no response. The second waits behind it.
  await page.route("**/chat/*", (route) => route.fetch(), { times: 1 });
  await send(page, "echo one");
  await send(page, "echo two");
  await shows(page, "idle", "echo one", "one", "echo two");
  await composer(page).fill("Half a thought");
  await page.locator("[type=file]").setInputFiles(textFile("a.txt"));
  await eventually(() => page.getByRole("button", { name: "Send" }).isEnabled()).toBe(true);
  await page.reload();
  await shows(page, "idle", "echo one", "one", "echo two", "two");
  expect(await composer(page).inputValue()).toBe("Half a thought");
  await page.getByLabel("Attached files").getByText("a.txt").waitFor();
});

test("a message that was reported as not sent leaves the box when it turns out to have arrived", async () => {
  const page = await stage.open();
  await shows(page, "idle");
  const held = Promise.withResolvers<{ url: string; body: string }>();
  await page.route("**/chat/*", (route) => {
    held.resolve({ url: route.request().url(), body: route.request().postData() });
    return route.fulfill({ status: 429, json: { error: { code: "rate_limited", message: "Too many." } } });
  });
  await send(page, "echo late");
  await page.getByRole("alert").getByText("Not sent.").waitFor();
  await composer(page).fill("echo late\nTyped since");
  const { url, body } = await held.promise;
  await fetch(url, { method: "POST", body, headers: { "Content-Type": "application/json" } });
  await shows(page, "idle", "echo late", "late");
  await eventually(() => composer(page).inputValue()).toBe("Typed since");
  expect(await page.getByRole("alert").count()).toBe(0);
});

test("each of two uploads that are refused together has its error", async () => {
  const page = await stage.open();
  const error = { code: "too_large", message: "It is too large." };
  await page.route("**/files?*", (route) => route.fulfill({ status: 413, json: { error } }));
  await page.locator("[type=file]").setInputFiles([textFile("a.txt"), textFile("b.txt")]);
  await eventually(async () => (await page.getByRole("alert").allTextContents()).sort()).toEqual([
    "a.txt was not attached. It is too large.",
    "b.txt was not attached. It is too large.",
  ]);
});

test("when a cookie names another user, a reload or a return to the tab leaves nothing of the first", async () => {
  const page = await stage.open();
  for (const [user, notice] of [
    ["second", () => page.reload()],
    ["third", () => page.evaluate(() => dispatchEvent(new Event("focus")))],
  ] as const) {
    await send(page, "echo Secret title");
    await shows(page, "idle", "echo Secret title", "Secret title");
    await composer(page).fill("Secret draft");
    const address = page.url();
    await page.context().addCookies([{ name: "user", value: user, url: stage.site.url }]);
    await notice();
    await eventually(() => page.title()).toBe("New conversation · turnlog");
    expect(page.url()).not.toBe(address);
    const left = () => [
      document.body.textContent,
      document.querySelector("textarea").value,
      JSON.stringify(sessionStorage),
    ];
    expect((await page.evaluate(left)).join()).not.toContain("Secret");
  }
});
