import type { Page, Route } from "playwright-core";
import { createId } from "turnlog/client";
import { describe, expect, test } from "vitest";
import { eventually, setHidden } from "../app/playground/page.ts";
import { callTools, say } from "../client/manual-provider.ts";
import { useSite } from "./site.ts";

const site = useSite("examples/react-chat/index.ts", "examples/react-chat/page/main.tsx");

const click = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();

async function send(page: Page, text: string) {
  await page.getByLabel("Message").fill(text);
  await page.getByLabel("Message").press("Enter");
}

function shows(page: Page, status: string, ...texts: string[]) {
  return eventually(async () => [
    await page.getByRole("status").textContent(),
    ...(await page.locator(".user, .assistant").allTextContents()),
  ]).toEqual([status, ...texts]);
}

const hasCalls = (page: Page, ...calls: string[]) =>
  eventually(() => page.locator(".call").allTextContents()).toEqual(calls);

/** Takes the page offline, until the returned function is called. */
async function goOffline(page: Page) {
  await page.context().setOffline(true);
  return () => page.context().setOffline(false);
}

describe.each(["useConversation", "useChat"])("with %s", (hook) => {
  async function open(id = createId()) {
    const page = await site.open({ id, hook });
    await eventually(() => page.getByRole("status").textContent()).not.toBe("Loading…");
    return { page, id, chat: site.chat(id) };
  }

  test("the page fits a phone, and a reply goes on after a reload", async () => {
    const { page } = await open();
    await page.setViewportSize({ width: 360, height: 700 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
    await send(page, "Hello");
    const reply = await site.provider.next();
    await shows(page, "Thinking…", "Hello");
    reply.text("One ");
    await shows(page, "Writing…", "Hello", "One ");
    await page.reload();
    await shows(page, "Writing…", "Hello", "One ");
    reply.text("two");
    await shows(page, "Writing…", "Hello", "One two");
    reply.finish();
    await shows(page, "Ready", "Hello", "One two");
  });

  test("a reply begins again after the server is killed, with no error", async () => {
    const { page } = await open();
    await send(page, "Hello");
    (await site.provider.next()).text("Lost");
    await shows(page, "Writing…", "Hello", "Lost");
    await site.worker.kill();
    await shows(page, "Reconnecting…", "Hello", "Lost");
    expect(await page.getByRole("alert").count()).toBe(0);
    await site.worker.start();
    const reply = await site.provider.next();
    reply.text("Found");
    await shows(page, "Writing…", "Hello", "Found");
    reply.finish();
    await shows(page, "Ready", "Hello", "Found");
    expect(await page.getByRole("alert").count()).toBe(0);
  });

  test("an approval survives a reload, and goes from a second tab once it is given", async () => {
    const { page, id } = await open();
    const { page: other } = await open(id);
    await send(page, "Refund");
    callTools(await site.provider.next(), ["refund", { order: "7" }]);
    await other.getByText('refund {"order":"7"}').waitFor();
    await page.reload();
    await click(page, "Approve");
    const reply = await site.provider.next();
    reply.text("Done");
    for (const tab of [page, other]) await shows(tab, "Writing…", "Refund", "Done");
    reply.finish();
    for (const tab of [page, other]) {
      await shows(tab, "Ready", "Refund", "Done");
      expect(await tab.getByText("refund: done").count()).toBe(1);
      expect(await tab.getByText("Approve").count()).toBe(0);
    }
  });

  test("one request approves all nested calls, and a form answers a question", async () => {
    const { page } = await open();
    await send(page, "Refund");
    callTools(await site.provider.next(), ["refund_many", { orders: ["7", "8", "9"] }], "choose_paper");
    await eventually(() => page.locator(".call").first().textContent()).toContain("3 × refund: waiting for an answer");
    const posted = [];
    page.on("request", (request) => request.method() === "POST" && posted.push(request));
    await click(page, "Approve all");
    await page.getByLabel("paper").selectOption("matte");
    expect(posted).toHaveLength(1);
    await page.getByLabel("copies").fill("0");
    await click(page, "Answer");
    await eventually(() => page.getByRole("alert").textContent()).toContain("copies");
    await page.getByLabel("copies").fill("2");
    await click(page, "Answer");
    say(await site.provider.next(), "Done");
    const [refunds, paper] = site.provider.requests.at(-1).body.messages.slice(-2);
    expect(refunds.content.match(/is refunded/g)).toHaveLength(3);
    expect(JSON.parse(paper.content)).toEqual({ paper: "matte", copies: 2 });
    await shows(page, "Ready", "Refund", "Done");
    await hasCalls(page, "refund_many: done", "choose_paper: done");
  });

  test("a photo is uploaded apart from its message, reaches the model, and shows after a reload", async () => {
    const { page } = await open();
    const posted = [];
    page.on("request", (request) => request.method() === "POST" && posted.push(request));
    const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 40, height: 30 } });
    await page.getByLabel("Photo").setInputFiles({ name: "cat.png", mimeType: "image/png", buffer });
    await send(page, "Look");
    say(await site.provider.next(), "A cat");
    expect(JSON.stringify(site.provider.requests.at(-1).body)).toContain(buffer.toString("base64"));
    await shows(page, "Ready", "Look", "A cat");
    await send(page, "echo Thanks");
    await shows(page, "Ready", "Look", "A cat", "echo Thanks", "Thanks");
    expect(posted.map((request) => request.url().includes("/files"))).toEqual([true, false, false]);
    expect(posted[1].postData()).not.toContain("data:");
    expect(posted[2].postData()).not.toMatch(/Look|A cat/);
    await page.reload();
    await eventually(() => page.getByAltText("cat.png").evaluate((image) => image.naturalWidth)).toBe(40);
  });

  test("a job shows its progress, and its end starts a reply", async () => {
    const { page, id } = await open();
    await send(page, "Print");
    callTools(await site.provider.next(), "print");
    say(await site.provider.next(), "Started");
    await shows(page, "Ready", "Print", "Started");
    const printer = `${site.worker.url}/printer/${id}/${await page.locator(".job code").textContent()}`;
    const report = (body) => fetch(printer, { method: "PUT", body: JSON.stringify(body) });
    await report({ progress: "drying" });
    await page.getByText("drying").waitFor();
    await page.reload();
    await page.getByText("drying").waitFor();
    await report({ result: "counter 2" });
    const reply = await site.provider.next();
    reply.text("It is ready");
    await shows(page, "Writing…", "Print", "Started", "It is ready");
    reply.finish();
    await shows(page, "Ready", "Print", "Started", "It is ready");
    expect(await page.locator(".job").count()).toBe(0);
  });

  test("a second tab shows a turn live, and can stop it, which keeps the text and the queue", async () => {
    const { page, id, chat } = await open();
    const { page: other } = await open(id);
    await send(page, "Hello");
    (await site.provider.next()).text("So far");
    await shows(other, "Writing…", "Hello", "So far");
    await chat.send("echo Next");
    await click(other, "Stop");
    for (const tab of [page, other]) await shows(tab, "Ready", "Hello", "So far", "echo Next", "Next");
  });

  test("a failure shows after a reload, and trying again runs no tool twice", async () => {
    const { page, chat } = await open();
    await send(page, "Refund");
    callTools(await site.provider.next(), ["refund", { order: "7" }]);
    await click(page, "Approve");
    (await site.provider.next()).fail(401);
    await page.getByRole("alert").waitFor();
    await page.reload();
    await page.getByRole("alert").waitFor();
    await click(page, "Try again");
    say(await site.provider.next(), "Done");
    expect(site.provider.requests.at(-1).body.messages.at(-1).content).toBe("Order 7 is refunded.");
    await shows(page, "Ready", "Refund", "Done");
    expect((await chat.readEvents()).events.filter(({ desc }) => desc.type === "PostToolCall")).toHaveLength(1);
    expect(await page.getByText("Try again").count()).toBe(0);
  });

  test("two quick messages keep their order when the first has to be sent again", async () => {
    const { page } = await open();
    let posts = 0;
    await page.route("**", (route) =>
      route.request().method() === "POST" && ++posts === 1 ? route.abort() : route.continue(),
    );
    await send(page, "echo 1");
    await send(page, "echo 2");
    await shows(page, "Ready", "echo 1", "1", "echo 2", "2");
    await page.reload();
    await shows(page, "Ready", "echo 1", "1", "echo 2", "2");
  });

  test("each call shows its real outcome, also after a reload", async () => {
    const { page } = await open();
    await send(page, "Refund");
    callTools(await site.provider.next(), ["refund", { order: "7" }]);
    await hasCalls(page, "refund: waiting for an answer");
    await click(page, "Deny");
    callTools(await site.provider.next(), ["refund", { order: 8 }], "print");
    callTools(await site.provider.next(), ["refund", { order: "9" }]);
    const calls = ["refund: denied", "refund: not run, because the call was invalid"];
    await hasCalls(page, ...calls, "print: under way", "refund: waiting for an answer");
    await send(page, "echo Never mind");
    await shows(page, "Ready", "Refund", "echo Never mind", "Never mind");
    await click(page, "Cancel");
    await hasCalls(page, ...calls, "print: cancelled", "refund: not run");
    await page.reload();
    await hasCalls(page, ...calls, "print: cancelled", "refund: not run");
    expect(await page.getByText("Approve").count()).toBe(0);
  });

  test.each(["useConversation", "useChat"])(
    "one approval here and the other in a tab on %s both count",
    async (other) => {
      const { page, id } = await open();
      const tab = await site.open({ id, hook: other });
      await send(page, "Refund");
      callTools(await site.provider.next(), ["refund", { order: "7" }], ["refund", { order: "8" }]);
      await page.locator("p", { hasText: '"7"' }).getByText("Approve").click();
      await tab.locator("p", { hasText: '"8"' }).getByText("Deny").click();
      say(await site.provider.next(), "Done");
      for (const one of [page, tab]) {
        await shows(one, "Ready", "Refund", "Done");
        await hasCalls(one, "refund: done", "refund: denied");
        expect(await one.getByRole("alert").count()).toBe(0);
      }
    },
  );

  test("a second answer counts when it is given while the first is on its way", async () => {
    const { page } = await open();
    await send(page, "Refund");
    callTools(await site.provider.next(), ["refund", { order: "7" }], ["refund", { order: "8" }]);
    const held = Promise.withResolvers<Route>();
    await page.route(/\/(ai-sdk|calls\/.*)$/, held.resolve, { times: 1 });
    await page.locator("p", { hasText: '"7"' }).getByText("Approve").click();
    const route = await held.promise;
    await page.locator("p", { hasText: '"8"' }).getByText("Deny").click();
    await route.continue();
    say(await site.provider.next(), "Done");
    await shows(page, "Ready", "Refund", "Done");
    await hasCalls(page, "refund: done", "refund: denied");
  });

  test("offline, two messages and a photo are kept, and a double click on Try again sends each once", async () => {
    const { page, chat } = await open();
    const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 40, height: 30 } });
    const goOnline = await goOffline(page);
    await page.getByLabel("Photo").setInputFiles({ name: "cat.png", mimeType: "image/png", buffer });
    await send(page, "Look");
    await page.getByRole("alert").waitFor();
    await send(page, "echo 2");
    await page.getByText("Try again").waitFor();
    expect(await page.getByRole("alert").textContent()).toContain("could not be reached");
    expect(await page.locator(".user").allTextContents()).toEqual([expect.stringContaining("Look"), "echo 2"]);
    await goOnline();
    await page.getByText("Try again").dblclick();
    say(await site.provider.next(), "A cat");
    await shows(page, "Ready", "Look", "A cat", "echo 2", "2");
    await eventually(() => page.getByAltText("cat.png").evaluate((image) => image.naturalWidth)).toBe(40);
    expect((await chat.readEvents()).events.filter(({ desc }) => desc.type === "UserMessage")).toHaveLength(2);
    expect(await page.getByRole("alert").count()).toBe(0);
  });

  test("offline, an approval shows an error and can be given again, and a double click on Try again is one try", async () => {
    const { page, chat } = await open();
    await send(page, "Refund");
    callTools(await site.provider.next(), ["refund", { order: "7" }]);
    await page.getByText("Approve").waitFor();
    const goOnline = await goOffline(page);
    await click(page, "Approve");
    await page.getByRole("alert").waitFor();
    await hasCalls(page, "refund: waiting for an answer");
    await goOnline();
    await click(page, hook === "useChat" ? "Try again" : "Approve");
    (await site.provider.next()).fail(401);
    await hasCalls(page, "refund: done");
    await page.getByText("Try again").dblclick();
    say(await site.provider.next(), "Done");
    await shows(page, "Ready", "Refund", "Done");
    expect((await chat.readEvents()).events.filter(({ desc }) => desc.type === "PreConversation")).toHaveLength(3);
    expect(await page.getByRole("alert").count()).toBe(0);
  });

  test("older messages load, and stay when more arrive", async () => {
    const id = createId();
    const texts = Array.from({ length: 30 }, (_, n) => [`echo ${n}`, `${n}`]).flat();
    const { page, chat } = await open(id);
    for (let n = 0; n < 30; n++) await chat.send(`echo ${n}`);
    await eventually(() => page.locator(".assistant").last().textContent()).toBe("29");
    await page.reload();
    await shows(page, "Ready", ...texts.slice(-50));
    await click(page, "Older messages");
    await chat.send("echo more");
    await shows(page, "Ready", ...texts, "echo more", "more");
    expect(await page.getByText("Older messages").count()).toBe(0);
  });

  test("a hidden tab lets go of its stream, and catches up when it is shown", async () => {
    const streams = new Set();
    const id = createId();
    const page = await site.open({ id, hook }, (tab) => {
      tab.on("response", (response) => response.url().includes("/events") && streams.add(response.request()));
      tab.on("requestfailed", (request) => streams.delete(request));
    });
    await eventually(() => streams.size).toBe(1);
    await setHidden(page, true);
    await eventually(() => streams.size).toBe(0);
    for (const word of ["a", "b"]) await site.chat(id).send(`echo ${word}`);
    await setHidden(page, false);
    await shows(page, "Ready", "echo a", "a", "echo b", "b");
  });
});

test("a sign-in's button opens its link", async () => {
  const id = createId();
  const url = `${site.worker.url}/link`;
  const call = { id: "a_1", name: "signIn", arguments: "{}", parent: "a", kind: "signIn", message: "To Mail", url };
  // The example has no MCP server, so the call is added to the state on its way to the page.
  const page = await site.open({ id }, (tab) =>
    tab.route(`**/chat/${id}`, async (route) =>
      route.fulfill({ json: { ...(await (await route.fetch()).json()), pendingCalls: [call] } }),
    ),
  );
  await page.getByText("To Mail").waitFor();
  const [opened] = await Promise.all([
    page.context().waitForEvent("request", (one) => one.url().startsWith(url)),
    click(page, "Sign in"),
  ]);
  expect(opened.isNavigationRequest()).toBe(true);
});
