import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { callTools, say, startManualProvider } from "../../client/manual-provider.ts";
import { chatAt } from "../../support/http.ts";
import { startShipped } from "../shipped.ts";
import { click, composer, eventually, openPage, PHONE, send, shows } from "./page.ts";
import { launchBrowser } from "./site.ts";

let browser;
let provider;
let site;

beforeAll(async () => {
  provider = await startManualProvider();
  site = await startShipped({ LOCAL_DEV: "true", OPENAI_BASE_URL: provider.baseURL, OPENAI_MODEL: "test" });
  browser = await launchBrowser();
});
afterEach(() => provider.reset());
afterAll(async () => {
  await browser?.close();
  await site?.close();
  await provider.close();
});

/** A page whose first message has been sent, and the model's open reply to it. */
async function begin(text = "Hello") {
  const page = await openPage(browser, site.url);
  await send(page, text);
  return { page, reply: await provider.next() };
}

test("a message gets its reply, a place in the list, and a turn in the timeline that a reload keeps", async () => {
  const { page, reply } = await begin("Note the date");
  reply.reasoning("A note is wanted.");
  await page.getByText("A note is wanted.").waitFor();
  callTools(reply, ["save_note", { text: "Friday" }]);
  say(await provider.next(), "It is **saved**.");
  await shows(page, "idle", "Note the date", "It is saved.");
  expect(await page.locator(".markdown strong").textContent()).toBe("saved");
  expect(await page.getByText("Demo model").count()).toBe(0);
  await page.getByRole("link", { name: "Note the date" }).waitFor();

  const log = page.getByRole("complementary");
  await eventually(() => log.locator(".spans span").allTextContents()).toEqual(["model", "save_note", "model"]);
  const live = await log.textContent();
  expect(live).toMatch(/Context[\d,]+ \/ [\d,]+ tokens.*PostConversation completed.*notes.*Friday/s);
  await page.reload();
  await eventually(() => log.textContent()).toBe(live);
});

test("a reload in mid-reply doubles and loses no text", async () => {
  const { page, reply } = await begin();
  reply.text("one ");
  await shows(page, "running", "Hello", "one ");
  const reloading = page.reload();
  reply.text("two ");
  await reloading;
  reply.text("three");
  await shows(page, "running", "Hello", "one two three");
  reply.finish();
  await shows(page, "idle", "Hello", "one two three");
});

test("two tabs agree, whichever of them acts", async () => {
  const { page, reply } = await begin();
  reply.text("Hi ");
  const other = await page.context().newPage();
  await other.goto(page.url());
  reply.text("both");
  for (const tab of [page, other]) await shows(tab, "running", "Hello", "Hi both");
  await send(other, "echo queued");
  await page.getByText("Queued", { exact: true }).waitFor();
  reply.finish();
  for (const tab of [page, other]) await shows(tab, "idle", "Hello", "Hi both", "echo queued", "queued");
});

test("Stop keeps the text so far and hangs up on the provider", async () => {
  const { page, reply } = await begin();
  reply.text("So far");
  await shows(page, "running", "Hello", "So far");
  await click(page, "Stop");
  await shows(page, "idle", "Hello", "So far");
  await page.getByRole("log", { name: "Messages" }).getByText("Cancelled", { exact: true }).waitFor();
  await eventually(() => provider.requests.at(-1).aborted).toBe(true);
});

test("a turn is steered, answered again and edited", async () => {
  const { page, reply } = await begin();
  await shows(page, "running", "Hello");
  await send(page, "Briefly", "Control+Enter");
  await page.getByText("At the next step").waitFor();
  say(reply, "Long");
  say(await provider.next(), "Short");
  await shows(page, "idle", "Hello", "Long", "Briefly", "Short");

  await click(page, "Regenerate");
  say(await provider.next(), "Shorter");
  await shows(page, "idle", "Hello", "Long", "Briefly", "Shorter");

  await page.getByRole("button", { name: "Edit", exact: true }).first().click();
  await page.getByLabel("Edited message").fill("echo Changed");
  await click(page, "Save");
  await shows(page, "idle", "echo Changed", "Changed");
});

test.for([
  ["Approve", "done"],
  ["Deny", "denied"],
])("a call waits across a reload, and $0 by keyboard leaves it $1", async ([button, state]) => {
  const { page, reply } = await begin("Clear");
  callTools(reply, "clear_notes");
  await shows(page, "waiting", "Clear");
  await page.reload();
  await page.getByRole("button", { name: button, exact: true }).press("Enter");
  say(await provider.next(), "As you wish");
  await shows(page, "idle", "Clear", "As you wish");
  expect(await page.locator(".chat .tool .mark").getAttribute("aria-label")).toBe(state);
});

test("a failed turn shows why, and can be tried again", async () => {
  const { page, reply } = await begin();
  reply.fail(401);
  await page.getByRole("alert").getByRole("button", { name: "Try again" }).click();
  say(await provider.next(), "Hi");
  await shows(page, "idle", "Hello", "Hi");
  expect(await page.getByRole("alert").count()).toBe(0);
});

test("the page recovers when the server restarts in mid-reply", async () => {
  const { page, reply } = await begin();
  reply.text("Lost");
  await shows(page, "running", "Hello", "Lost");
  await site.restart();
  const second = await provider.next();
  second.text("Found");
  await shows(page, "running", "Hello", "Found");
  second.finish();
  await shows(page, "idle", "Hello", "Found");
  await page.getByRole("button", { name: "StepRetried restart" }).waitFor();
});

test("HTML, script links and images from a user, a model or a tool stay text", async () => {
  const html = `<img src="/x" onerror="document.title='ran'"><script>document.title='ran'</script>`;
  const links = "[a](javascript:alert(1)) [b](JaVa&#115;cript:alert(1)) <javascript:alert(1)> [c](data:text/html,x)";
  const { page, reply } = await begin(html);
  reply.reasoning(html);
  reply.toolCall("save_note", { text: html });
  // Its error quotes the zone.
  callTools(reply, ["current_time", { timeZone: html }]);
  say(await provider.next(), `${html}\n\n${links}\n\n[site](${site.url}/a) ![cat](${site.url}/cat.png)`);
  await page.getByRole("button", { name: "Regenerate" }).waitFor();
  for (const closed of await page.locator("summary, button.event").all()) await closed.click();

  expect(await page.locator(".markdown").textContent()).toBe(`${html}${links}site Image: cat`);
  expect(await page.locator(".chat .tool.failed pre").last().textContent()).toContain(html);
  expect(await page.locator("body :is(script, [onerror], img:not(.brand img))").count()).toBe(0);
  const targets = await page
    .locator(":is(main, aside) a:not(.skips a)")
    .evaluateAll((all) => all.map(({ href }) => href));
  expect(targets).toEqual([`${site.url}/a`, `${site.url}/cat.png`]);
  expect((await fetch(site.url)).headers.get("Content-Security-Policy")).toContain("default-src 'none'");
});

test("Markdown that has streamed looks as it does when read whole", async () => {
  const text =
    "# Plan\n\nA &amp; B < C\n\n1. one\n\n2. two\n   - [x] inner\n\n```js\na &amp;\n\nb\n```\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n> quote\n\n~~end~~";
  const { page, reply } = await begin();
  for (const [index, piece] of text.match(/.{1,4}/gs).entries()) {
    reply.text(piece);
    await page
      .locator(".event.streaming")
      .getByText(`× ${index + 1}`, { exact: true })
      .waitFor();
  }
  await page.locator(".markdown del").waitFor();
  const streamed = await page.locator(".markdown").innerHTML();
  reply.finish();
  expect(await page.locator(".history .markdown").innerHTML()).toBe(streamed);
  expect(await page.locator(".markdown :is(h2, ol ul, pre, td.right, blockquote)").allTextContents()).toEqual([
    "Plan",
    "☑ inner",
    "a &amp;\n\nb",
    "2",
    "quote",
  ]);
  await page.locator(".markdown").getByText("A & B < C").waitFor();
});

test("Markdown that nests too deep to render is shown as its source", async () => {
  const page = await openPage(browser, site.url);
  for (const depth of [400, 20_000]) {
    await send(page, `echo ${">".repeat(depth)} at ${depth}`);
    await page.locator(".history .markdown").getByText(`>>> at ${depth}`).waitFor();
  }
  expect(await page.locator("blockquote").count()).toBeLessThan(100);
});

test("a long conversation opens at its end, and older messages load without moving the page", async () => {
  const chat = chatAt(site.url);
  for (let count = 0; count < 60; count++) await chat.ask(`echo reply ${count}.`);
  const page = await openPage(browser, `${site.url}/#chat=${chat.id}`);
  const isInSight = (text) =>
    page
      .locator(".chat .user")
      .getByText(text)
      .evaluate((element) => {
        const { top, bottom } = element.getBoundingClientRect();
        return top >= 0 && bottom <= innerHeight;
      });
  await eventually(() => isInSight("reply 59.")).toBe(true);
  await page.locator(".chat .scroller").evaluate((box) => box.scrollTo(0, 0));
  await click(page, "Load older messages");
  await eventually(() => page.locator(".chat .user").count()).toBe(60);
  await eventually(() => isInSight("reply 35.")).toBe(true);
});

test("a native EventSource resumes with no gap and no repeat", async () => {
  const { page, reply } = await begin();
  const path = `/chat/${page.url().split("=")[1]}/events`;
  const heard = await page.evaluateHandle((address) => {
    const events = [];
    new EventSource(address).onmessage = ({ data }) => events.push(JSON.parse(data));
    return events;
  }, path);
  const types = async () => (await heard.jsonValue()).map(({ desc }) => desc.type);
  reply.text("Lost");
  await eventually(types).toContain("AssistantMessageDelta");
  await site.restart();
  say(await provider.next(), "Found");
  await eventually(types).toContain("PostConversation");
  const { events } = await (await fetch(site.url + path, { headers: { Accept: "application/json" } })).json();
  expect((await heard.jsonValue()).filter(({ seq }) => seq)).toEqual(events);
});

test("a message that could not be sent stays in the box, and runs once when it is sent again", async () => {
  const page = await openPage(browser, site.url);
  await shows(page, "idle");
  await page.route("**/chat/*", (route) =>
    route.fulfill({ status: 429, json: { error: { code: "rate_limited", message: "Too many turns." } } }),
  );
  await send(page, "echo once");
  await page.getByRole("alert").getByText("Too many turns.").waitFor();
  await eventually(() => composer(page).inputValue()).toBe("echo once");
  await page.unrouteAll();
  await composer(page).press("Enter");
  await send(page, "echo then");
  await shows(page, "idle", "echo once", "once", "echo then", "then");
});

test("on a phone, a conversation is sent, renamed and erased, and nothing is wider than the screen", async () => {
  const page = await openPage(browser, site.url, PHONE);
  const word = "w".repeat(300);
  await composer(page).fill(`echo ${word}`);
  await click(page, "Send");
  await shows(page, "idle", `echo ${word}`, word);
  for (const panel of ["Chat", "Log", "Conversations"]) {
    await click(page, panel);
    const overflow = (boxes) => boxes.map((box) => box.scrollWidth - box.clientWidth);
    expect(await page.locator("html, .scroller").evaluateAll(overflow)).toEqual([0, 0, 0]);
  }

  page.on("dialog", (dialog) => dialog.accept("Renamed"));
  const row = page.locator(".sidebar li:has([aria-current])");
  await row.getByLabel("Rename").click();
  await row.getByText("Renamed").waitFor();
  await row.getByLabel("Erase").click();
  await row.waitFor({ state: "detached" });
  await click(page, "Chat");
  await shows(page, "idle");
});
