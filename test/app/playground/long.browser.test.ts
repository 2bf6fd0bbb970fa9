import { beforeAll, expect, test } from "vitest";
import { cards, click, eventually, focused, nextFrame, PHONE, send, shows, tabTo } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage();
const TURNS = 40;
const LISTED = 105;

beforeAll(async () => {
  const chat = stage.chat("long");
  for (let turn = 0; turn < TURNS; turn++) {
    const ended = chat.ask(`Turn ${turn}`);
    (await stage.next()).call("charge");
    (await stage.next()).say("Done");
    await ended;
  }
  for (let count = 0; count < LISTED; count++) {
    const messages = Array.from({ length: count === 0 ? 120 : 1 }, (_, at) => ({
      role: "user",
      content: `Talk ${count}.${at}`,
    }));
    await stage.chat(`talk-${count}`, "many").json("POST", "/messages", { messages });
  }
}, 180_000);

const openAsMany = (id: string) =>
  stage.open(id, {}, (page) => page.context().addCookies([{ name: "user", value: "many", url: stage.site.url }]));
const rows = (page) => page.locator(".sidebar li > a").allTextContents();

test("of a log of over 300 events, every card is a whole turn, and older ones can be loaded", async () => {
  expect((await stage.chat("long").log()).length).toBeGreaterThan(300);
  const page = await stage.open("long");
  const all = Array.from({ length: TURNS }, (_, turn) => `Turn ${turn}: completed`);
  const sizes = async () => new Set(await page.locator(".totals > span").allTextContents());
  await page.getByRole("button", { name: "Load older turns" }).waitFor();
  const shown = await cards(page);
  expect(shown).toEqual(all.slice(-shown.length));
  expect(shown.length).toBeLessThan(TURNS);
  const whole = await sizes();
  expect(whole.size).toBe(1);
  await click(page, "Load older turns");
  await eventually(() => cards(page)).toEqual(all);
  // The first turn also names the model.
  expect((await sizes()).size).toBe(2);
});

test("a row that is opened at the log's end stays where it is", async () => {
  const page = await stage.open("long");
  const row = page.getByRole("button", { name: /PostToolCall/ });
  await eventually(() => page.locator(".inspector .scroller").evaluate((box) => box.scrollTop)).toBeGreaterThan(0);
  const { y } = await row.boundingBox();
  await row.click();
  await page.locator(".events pre").waitFor();
  await nextFrame(page);
  expect((await row.boundingBox()).y).toBe(y);
});

test("on a phone, the chat and the log each keep their place while the other is shown", async () => {
  const page = await stage.open("long", PHONE);
  const panels = { Chat: page.locator(".chat .scroller"), Log: page.locator(".inspector .scroller") };
  const topOf = (box) => box.evaluate(({ scrollTop }) => scrollTop);
  for (const [name, box] of Object.entries(panels)) {
    await click(page, name);
    await eventually(() => topOf(box)).toBeGreaterThan(1_000);
    await nextFrame(page);
    await box.evaluate((element) => element.scrollTo(0, 500));
    await nextFrame(page);
  }
  for (const [name, box] of Object.entries(panels)) {
    await click(page, name);
    await nextFrame(page);
    expect(await topOf(box)).toBe(500);
  }
});

test("the keyboard gets from the message box to the newest request in a few presses", async () => {
  const page = await stage.open("long");
  await page.locator(".latest").waitFor();
  await tabTo(page, "Skip to the newest request", "Tab", 5);
  await page.keyboard.press("Enter");
  await page.keyboard.press("Enter");
  const { seq } = (await stage.chat("long").state()).messages.at(-1);
  await page.getByRole("dialog", { name: `What the model was sent for reply ${seq}` }).waitFor();
});

test("a conversation that is far down the list has its own title, wherever its history is scrolled", async () => {
  const page = await openAsMany("talk-0");
  await eventually(() => page.locator("h1").textContent()).toBe("Talk 0.0");
  expect(await rows(page)).toHaveLength(50);
  await click(page, "Load older messages");
  await eventually(() => page.locator(".chat .user").count()).toBe(120);
  expect(await page.title()).toBe("Talk 0.0 · turnlog");
});

test("the pages that were shown outlast a refocus and an erasure, and a slow answer brings no row back", async () => {
  const page = await openAsMany("talk-104");
  for (const count of [100, LISTED]) {
    await click(page, "Show more");
    await eventually(() => rows(page)).toHaveLength(count);
  }
  const [read, released, delivered] = [0, 1, 2].map(() => Promise.withResolvers<void>());
  const slowly = async (route) => {
    const response = await route.fetch();
    read.resolve();
    await released.promise;
    await route.fulfill({ response });
    delivered.resolve();
  };
  await page.route(/\/chat\?/, slowly, { times: 1 });
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await read.promise;
  page.on("dialog", (dialog) => dialog.accept());
  const row = page.locator(".sidebar li", { hasText: "Talk 3.0" });
  await row.hover();
  await row.getByLabel("Erase").click();
  await row.waitFor({ state: "detached" });
  released.resolve();
  await delivered.promise;
  await page.evaluate(() => fetch(location.href).then((response) => response.text()));
  expect(await rows(page)).toHaveLength(LISTED - 1);
  expect(await row.count()).toBe(0);
});

test("the keyboard gets from panel to panel in a few presses, and is never left without focus", async () => {
  const page = await openAsMany("talk-0");
  await eventually(() => rows(page)).toHaveLength(50);
  await tabTo(page, "Skip to the conversations", "Shift+Tab", 1);
  await page.keyboard.press("Enter");
  await eventually(() => focused(page)).toBe("New conversation");
  await tabTo(page, "Talk 103.0", "ArrowDown", 3);
  await page.keyboard.press("Enter");
  await shows(page, "idle", "Talk 103.0");
  await eventually(() => focused(page)).toBe("Message");
  await tabTo(page, "Edit", "Shift+Tab", 5);
  await page.keyboard.press("Enter");
  await eventually(() => focused(page)).toBe("Edited message");
  await page.keyboard.press("Escape");
  await eventually(() => focused(page)).toBe("Message");
  await tabTo(page, "Skip to the event log", "Shift+Tab", 2);
  await page.keyboard.press("Enter");
  await eventually(() => focused(page)).toBe("Event log");
});

test("the list goes by activity, and is read again after a turn", async () => {
  const page = await openAsMany("talk-104");
  await eventually(() => rows(page)).toHaveLength(50);
  // A conversation tells the index of its activity once a minute, which is too long to wait for.
  const index = await stage.site.miniflare.getDurableObjectNamespace("INDEX");
  await index.getByName("many").update("talk-1", { updated: Date.now() + 3_600_000 });
  await send(page, "Again");
  (await stage.next()).say("Yes");
  await eventually(async () => (await rows(page))[0]).toBe("Talk 1.0");
});
