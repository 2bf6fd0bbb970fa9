// The page says what really happened to calls, files, requests and conversations.
import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { calls, cards, click, eventually, send, shows } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage();
const lastRow = (page) => page.locator(".sheet > *").last().textContent();

test("a cancelled job, a withdrawn reminder and a job that ends beside an approval each show how they ended", async () => {
  const { chat, page, reply } = await stage.begin();
  for (const name of ["batch", "remind"]) reply.raw.toolCall(name);
  reply.raw.finish();
  (await stage.next()).say("It is running");
  await shows(page, "idle", "Hello", "It is running", "Drink water");
  await click(page, "Cancel");
  await eventually(() => lastRow(page)).toMatch(/^batch.*Cancelled$/);
  await click(page, "Withdraw");
  await eventually(() => lastRow(page)).toBe("A scheduled message was withdrawn: Drink water");
  await page.locator(".tool").getByText("Withdrawn since: Drink water").waitFor();

  await send(page, "Again");
  (await stage.next()).call("batch", { take: 2 });
  (await stage.next()).call("publish");
  await page.getByText("Waiting for your approval").waitFor();
  const [{ id }] = (await chat.state()).suspendedCalls;
  await chat.request("POST", `/calls/${id}`, { result: "film.mp4" }, { prefer: "respond-async" });
  const all = ["remind done", "batch cancelled", "batch done", "publish waiting"];
  await eventually(() => calls(page)).toEqual(all);
  await page.reload();
  await eventually(() => calls(page)).toEqual(all);
  expect(await page.locator(".chat").textContent()).toMatch(/was withdrawn: Drink water.*film\.mp4/);
});

test("regenerating says what goes and what stays, and then the turn is marked as rewound", async () => {
  const { page, reply } = await stage.begin();
  for (const name of ["charge", "batch", "remind"]) reply.raw.toolCall(name);
  reply.raw.finish();
  (await stage.next()).say("One");
  await shows(page, "idle", "Hello", "One", "Drink water");
  await click(page, "Regenerate");
  expect(await page.getByLabel("What goes").textContent()).toMatch(/Drink water.*batch.*rewind: true/);
  expect(await page.getByLabel("What stays").textContent()).toContain("charge");
  await click(page, "Replace");
  (await stage.next()).say("Two");
  await shows(page, "idle", "Hello", "Two");
  await eventually(() => cards(page)).toEqual(["Hello: rewound", "Drink water: withdrawn", "Regenerated: completed"]);
});

test("a photo that a newer one pushes out says so, and so does the first reply without it", async () => {
  const page = await stage.open(`small-${crypto.randomUUID()}`);
  const photo = await readFile("docs/playground.png");
  for (const name of ["old.png", "new.png"]) {
    const buffer = Buffer.concat([photo, Buffer.from(name)]);
    await page.locator("[type=file]").setInputFiles({ name, mimeType: "image/png", buffer });
    await click(page, "Send");
    (await stage.next()).say(`Saw ${name}`);
    await page.locator(".history").getByText(`Saw ${name}`).waitFor();
  }
  const notes = () => page.locator(".file-note").allTextContents();
  const expected = [expect.stringMatching(/^No longer sent/), "To make room, the model is no longer sent old.png."];
  await eventually(notes).toEqual(expected);
  await page.reload();
  await eventually(notes).toEqual(expected);
});

test("a summary and a failed request each have a bar, which opens what was sent", async () => {
  const { page, reply } = await stage.begin("first ".repeat(1_200), "summarized");
  reply.say("Noted");
  await send(page, "second ".repeat(2_200));
  (await stage.next()).raw.fail(401);
  const bars = page.locator(".latest button.span");
  await eventually(() => bars.locator("span").allTextContents()).toEqual(["summary", "model"]);
  const sent = () => page.getByRole("dialog").locator("summary > span").allTextContents();
  await bars.first().click();
  await eventually(sent).toEqual([expect.stringMatching(/^first/), "Noted"]);
  await click(page, "Close");
  await bars.last().click();
  await eventually(async () => (await sent()).join()).toMatch(/^Be brief\..*They talked\..*,second/);
  await click(page, "Close");
  await click(page, "Try again");
  (await stage.next()).say("Done");
  await page.getByText("no longer sent the oldest messages in full").waitFor();
});

test("a failed rename or erasure is tried again by its button, and a link to what was erased says so", async () => {
  const { chat, page, reply } = await stage.begin("Short-lived");
  reply.say("Hi");
  page.on("dialog", (dialog) => dialog.accept("Renamed"));
  const row = page.locator(".sidebar li:has([aria-current])");
  const refusal = { status: 429, json: { error: { code: "rate_limited", message: "Too many." } } };
  for (const [action, method, title] of [
    ["Rename", "PATCH", "Renamed"],
    ["Erase", "DELETE", "New conversation"],
  ]) {
    await page.route("**/chat/*", (route) =>
      route.request().method() === method ? route.fulfill(refusal) : route.continue(),
    );
    await row.hover();
    await row.getByLabel(action).click();
    await page.getByRole("alert").getByText("Too many.").waitFor();
    await page.unrouteAll();
    await click(page, "Try again");
    await eventually(() => page.locator("h1").textContent()).toBe(title);
    expect(await page.getByRole("alert").count()).toBe(0);
  }
  await page.goto(`${stage.site.page}#chat=${chat.id}`);
  await page.getByText("was erased, or has never had a message").waitFor();
  expect(await page.locator("h1").textContent()).toBe("Erased or empty conversation");
});

test("Try again starts one turn however often it is pressed, and a command's error goes once it is out of date", async () => {
  const { chat, page, reply } = await stage.begin();
  reply.raw.fail(401);
  await page.getByRole("button", { name: "Try again" }).evaluate((button) => [button.click(), button.click()]);
  const retried = await stage.next();
  await shows(page, "running", "Hello");
  await page.getByRole("button", { name: "Edit", exact: true }).click();
  await click(page, "Save");
  await page.getByRole("alert").getByText("A turn is running").waitFor();
  retried.say("Hi");
  await shows(page, "idle", "Hi");
  await eventually(() => page.getByRole("alert").count()).toBe(0);
  expect((await chat.state()).messages).toHaveLength(2);
});
