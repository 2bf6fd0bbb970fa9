import { describe, expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { cards, click, composer, eventually, send, setHidden, shows } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage();
const bars = (page) => page.locator(".spans > li").evaluateAll((all) => all.map(({ classList }) => classList[0]));

describe.each(["chat", "responses"])("on the %s API", (api) => {
  test("after a tool has run and the next step has failed, Try again goes on from its result", async () => {
    const { chat, page, reply } = await stage.begin("Pay", api);
    reply.call("charge");
    (await stage.next()).raw.fail(401);
    await eventually(() => bars(page)).toEqual(["model", "tool", "failed"]);
    await page.reload();
    await click(page, "Try again");
    (await stage.next()).say("Paid");
    await shows(page, "idle", "Pay", "Paid");
    expect(descsOf(await chat.log(), "PreToolCall")).toHaveLength(1);
    expect(stage.provider.requests.at(-1).url).toContain(api);
  });

  test("a retry says why and when, also after a reload", async () => {
    const { page, reply } = await stage.begin("Hello", api);
    reply.raw.fail(429, undefined, { "retry-after": "30" });
    const words = page.getByText(/rate limit was reached\. Retry 1 in \d+ s\./);
    await words.waitFor();
    await page.reload();
    await words.waitFor();
    await click(page, "Ask again now");
    (await stage.next()).raw.fail(503);
    const third = await stage.next();
    await page.getByText("The provider failed. Retry 1 is under way").waitFor();
    third.say("Hi");
    await shows(page, "idle", "Hello", "Hi");
    await eventually(() => bars(page)).toEqual(["failed", "failed", "model"]);
  });

  test("a provider that hangs is named, its time runs, and it can be asked again", async () => {
    const { page } = await stage.begin("Hello", api);
    await page.getByText("Waiting for the model…").waitFor();
    await page.getByText(/No word from the model for \d+ s\./).waitFor();
    for (const time of [".span time", ".totals b"])
      expect(await page.locator(time).textContent()).toMatch(/^[\d.]+ s$/);
    await click(page, "Ask again now");
    (await stage.next()).say("Hi");
    await shows(page, "idle", "Hello", "Hi");
    await eventually(() => bars(page)).toEqual(["cancelled", "model"]);
  });
});

test("Stop before the first word, a turn out of steps and an empty reply each say so, and go on", async () => {
  const { page } = await stage.begin();
  const history = page.getByRole("log");
  await click(page, "Stop");
  await history.getByText("Cancelled").waitFor();
  await click(page, "Go on");
  for (let tries = 0; tries < 2; tries++) (await stage.next()).say("");
  await history.getByRole("alert").getByText("empty").waitFor();
  await click(page, "Try again");
  for (let step = 0; step < 3; step++) (await stage.next()).call("charge", { step });
  await history.getByText("used all its steps").waitFor();
  await click(page, "Go on");
  for (let tries = 0; tries < 2; tries++) (await stage.next()).say("");
  await eventually(() => history.getByText("The reply was empty").count()).toBe(2);
  await click(page, "Go on");
  (await stage.next()).say("At last");
  await shows(page, "idle", "Hello", "At last");
});

test("each failure stands at its turn", async () => {
  const { page, reply } = await stage.begin("A");
  await send(page, "B");
  await page.getByText("Queued", { exact: true }).waitFor();
  reply.raw.fail(401);
  (await stage.next()).raw.fail(402);
  const rows = () => page.locator(".history :is(.user > p, .problem)").allTextContents();
  await eventually(rows).toEqual(["A", expect.stringContaining("key"), "B", expect.stringContaining("Try again")]);
  const live = await rows();
  await page.reload();
  await eventually(rows).toEqual(live);
});

test("Stop ends the reply alone, a double click withdraws one message, and each has a card of its own", async () => {
  const { chat, page } = await stage.begin("A");
  await chat.post({ content: "Later", at: "2100-01-01T00:00:00Z" });
  for (const text of ["B", "C", "D"]) await send(page, text);
  await eventually(() => cards(page)).toEqual([
    "A: running",
    "Later: scheduled",
    "B: queued",
    "C: queued",
    "D: queued",
  ]);
  await page.getByRole("button", { name: "Withdraw", exact: true }).nth(1).dblclick({ delay: 150 });
  await shows(page, "running", "A", "Later", "C", "D");
  await click(page, "Stop");
  (await stage.next()).say("c");
  (await stage.next()).say("d");
  await shows(page, "idle", "A", "C", "c", "D", "d", "Later");
  const all = ["A: cancelled", "Later: scheduled", "B: withdrawn", "C: completed", "D: completed"];
  await eventually(() => cards(page)).toEqual(all);
  await page.reload();
  await eventually(() => cards(page)).toEqual(all);
});

test("sends that stall are pending bubbles, and keep their order when the first is retried", async () => {
  const page = await stage.open();
  await shows(page, "idle");
  const held = Promise.withResolvers<void>();
  const stall = (route) => held.promise.then(() => route.abort());
  await page.route("**/chat/*", stall, { times: 1 });
  await send(page, "echo one");
  await send(page, "echo two");
  await eventually(() => page.getByText("Sending…").count()).toBe(2);
  await shows(page, "idle", "echo one", "echo two");
  held.resolve();
  await shows(page, "idle", "echo one", "one", "echo two", "two");
});

test("regenerating an older reply asks first, names the tools that ran, and offers a fork", async () => {
  const { chat, page, reply } = await stage.begin("First");
  reply.say("One");
  await send(page, "Pay");
  (await stage.next()).call("charge");
  (await stage.next()).say("Paid");
  await shows(page, "idle", "First", "One", "Pay", "Paid");
  const regenerate = () => page.getByRole("button", { name: "Regenerate", exact: true }).first().click();
  await regenerate();
  expect(await page.getByRole("dialog").textContent()).toMatch(/1 later message.*charge/);
  await page.keyboard.press("Escape");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await regenerate();
  await click(page, "Fork instead");
  (await stage.next()).say("Uno");
  await shows(page, "idle", "First", "Uno");
  expect(descsOf(await chat.log(), "Rewound")).toEqual([]);

  await page.goBack();
  await shows(page, "idle", "First", "One", "Pay", "Paid");
  await regenerate();
  await click(page, "Replace");
  (await stage.next()).say("Eins");
  await shows(page, "idle", "First", "Eins");
});

test("a reply that a step made can be regenerated", async () => {
  const { page, reply } = await stage.begin();
  reply.raw.fail(401);
  await click(page, "Try again");
  (await stage.next()).say("One");
  await shows(page, "idle", "Hello", "One");
  await click(page, "Regenerate");
  (await stage.next()).say("Two");
  await shows(page, "idle", "Hello", "Two");
});

test("a log that cannot be read says so, and is read when asked again", async () => {
  const chat = stage.chat();
  await chat.ask("echo one");
  const page = await stage.open(chat.id, {}, (tab) =>
    tab.route(/events\?after=0&limit/, (route) => route.fulfill({ status: 503 })),
  );
  const log = page.getByRole("complementary");
  await log.getByRole("alert").waitFor();
  expect(await log.textContent()).not.toContain("0 tokens");
  await page.unrouteAll();
  await click(page, "Try again");
  await eventually(() => cards(page)).toEqual(["echo one: completed"]);
});

test("a read of the log whose credentials are refused asks for new ones, as any other request does", async () => {
  const chat = stage.chat();
  await chat.ask("echo one");
  const refusal = { status: 401, json: { error: { code: "unauthorized", message: "Sign in." } } };
  const page = await stage.open(chat.id, {}, (tab) =>
    tab.route(/events\?after=0&limit/, (route) => route.fulfill(refusal)),
  );
  await eventually(() => page.locator("h1").textContent()).toBe("Open the playground");
});

test("a first request that hangs gets words, then an error and a retry", async () => {
  const page = await stage.open(undefined, {}, async (tab) => {
    await tab.clock.install();
    await tab.route("**/chat-user", () => {}, { times: 1 });
  });
  await page.getByText("Waiting for the worker…").waitFor();
  await eventually(async () => {
    await page.clock.fastForward(20_000);
    return page.getByRole("alert").allTextContents();
  }).toEqual(["The server did not answer in time."]);
  await click(page, "Try again");
  await composer(page).waitFor();
});

test("with seven tabs open, of which six are hidden, a message goes through", async () => {
  const chat = stage.chat();
  const first = await stage.open(chat.id);
  let page = first;
  for (let tabs = 1; tabs < 7; tabs++) {
    await shows(page, "idle");
    await setHidden(page, true);
    page = await first.context().newPage();
    await page.goto(first.url());
  }
  await send(page, "echo through");
  await shows(page, "idle", "echo through", "through");
  await setHidden(first, false);
  await shows(first, "idle", "echo through", "through");
  await eventually(() => cards(first)).toEqual(["echo through: completed"]);
});
