import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { cards, click, composer, eventually, focused, send, shows, tabTo } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage();
const PNG = await readFile("docs/playground.png");

async function downloadOf(page, name: string) {
  const [download] = await Promise.all([page.waitForEvent("download"), click(page, name)]);
  return readFile(await download.path(), "utf8");
}

test("files are attached by button, paste and drop, and show in the message", async () => {
  const chat = stage.chat();
  const page = await stage.open(chat.id);
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), click(page, "Attach files")]);
  await chooser.setFiles([
    { name: "photo.png", mimeType: "image/png", buffer: PNG },
    { name: "mistake.txt", mimeType: "text/plain", buffer: Buffer.from("no") },
  ]);
  await composer(page).evaluate((field) => {
    const holding = (name) => {
      const data = new DataTransfer();
      data.items.add(new File([`${name} text`], `${name}.txt`, { type: "text/plain" }));
      return data;
    };
    field.dispatchEvent(new ClipboardEvent("paste", { clipboardData: holding("pasted"), bubbles: true }));
    document
      .querySelector("h1")
      .dispatchEvent(new DragEvent("drop", { dataTransfer: holding("dropped"), bubbles: true }));
  });
  await click(page, "Remove mistake.txt");
  await click(page, "Send");
  (await stage.next()).say("Seen");
  await shows(page, "idle", "Seen");
  const [{ attachments }] = descsOf(await chat.log(), "UserMessage");
  expect(attachments.map(({ name }) => name)).toEqual(["photo.png", "pasted.txt", "dropped.txt"]);
  await page.reload();
  await eventually(() => page.getByAltText("photo.png").evaluate((image) => image.naturalWidth)).toBe(
    PNG.readUInt32BE(16),
  );
  expect(await downloadOf(page, "dropped.txt")).toBe("dropped text");
});

test("a file with a long name stands on its sender's side", async () => {
  const page = await stage.open();
  const name = `${"report ".repeat(30)}.txt`;
  await page.locator("[type=file]").setInputFiles({ name, mimeType: "text/plain", buffer: Buffer.from("Text") });
  await send(page, "Look");
  (await stage.next()).say("Seen");
  await page.getByText("Seen", { exact: true }).first().waitFor();
  const rightOf = (selector: string) => page.locator(selector).evaluate((one) => one.getBoundingClientRect().right);
  expect(await rightOf(".user .file")).toBeCloseTo(await rightOf(".user > p"), 0);
});

test("a message waits for its upload, and one that fails says so and costs no words", async () => {
  const page = await stage.open();
  const held = Promise.withResolvers<void>();
  const error = { code: "too_large", message: "It is too large." };
  await page.route("**/files?*", (route) => held.promise.then(() => route.fulfill({ status: 413, json: { error } })));
  await page.locator("[type=file]").setInputFiles({ name: "big.png", mimeType: "image/png", buffer: PNG });
  await page.getByLabel("Upload of big.png").waitFor();
  await send(page, "Look");
  held.resolve();
  expect(await page.getByRole("alert").textContent()).toBe("big.png was not attached. It is too large.");
  expect(await composer(page).inputValue()).toBe("Look");
});

test("a tool's image and sources show with the reply, and the turn has its cost and its share from the cache", async () => {
  const { page, reply } = await stage.begin();
  reply.raw.toolCall("plot");
  reply.raw.finish({ usage: { inputTokens: 1_000, outputTokens: 10 } });
  const { raw } = await stage.next();
  raw.text("There");
  raw.finish({
    usage: { prompt_tokens: 1_000, completion_tokens: 10, prompt_tokens_details: { cached_tokens: 1_000 } },
  });
  await eventually(() => page.getByAltText("plot.png").evaluate((image) => image.naturalWidth)).toBe(1);
  expect(await page.getByLabel("Sources").getByRole("link").getAttribute("href")).toBe("https://example.com/data");
  expect(await page.locator(".totals small").textContent()).toBe("2,000 in · 50% cached · 20 out · $0.013");
});

test.for(["render", "batch"])("the job %s shows its progress, across a reload, and then its outcome", async (name) => {
  const { chat, page, reply } = await stage.begin();
  reply.call(name);
  if (name === "batch") (await stage.next()).say("Begun");
  await page.getByText(/^Working/).waitFor();
  const [{ id }] = (await chat.state()).suspendedCalls;
  await chat.json("POST", `/calls/${id}`, { progress: { progress: 3, total: 4 } });
  const position = () => page.getByLabel(`Progress of ${name}`).evaluate((bar) => bar.position);
  await eventually(position).toBe(0.75);
  await page.reload();
  await eventually(position).toBe(0.75);
  await chat.request("POST", `/calls/${id}`, { result: "film.mp4" }, { prefer: "respond-async" });
  (await stage.next()).say("Done");
  await shows(page, "idle", "Hello", ...(name === "batch" ? ["Begun"] : []), "Done");
  expect(await page.locator(".tool.done .outcome").last().textContent()).toBe("film.mp4");
});

test("a job in the background that fails is shown as failed, and not as the user's words", async () => {
  const { chat, page, reply } = await stage.begin();
  reply.call("batch");
  (await stage.next()).say("Begun");
  await shows(page, "idle", "Hello", "Begun");
  const [{ id }] = (await chat.state()).suspendedCalls;
  await chat.request("POST", `/calls/${id}`, { error: "No film" }, { prefer: "respond-async" });
  (await stage.next()).say("Sorry");
  await shows(page, "idle", "Hello", "Begun", "Sorry");
  expect(await page.locator(".tool.failed .outcome").textContent()).toContain("No film");
});

test("by keyboard, a sub-agent's conversation opens under its call, live and later, and its call is approved", async () => {
  const { page, reply } = await stage.begin();
  reply.call("research", { task: "Look into it" });
  const working = await stage.next();
  await page.getByText("A sub-agent is working").waitFor();
  await tabTo(page, "research", "Shift+Tab");
  await page.keyboard.press("Enter");
  const child = page.getByLabel("Sub-agent's conversation");
  working.raw.text("Looking");
  await child.getByText("Looking").waitFor();
  working.call("publish");
  await page.getByText("A sub-agent is waiting for your approval").waitFor();
  await tabTo(page, "Approve");
  await page.keyboard.press("Enter");
  (await stage.next()).say("Found");
  (await stage.next()).say("It found it");
  await shows(page, "idle", "Hello", "Look into it", "Looking", "Found", "It found it");
  expect(await focused(page)).toBe("Message");

  await page.reload();
  await page.locator("summary", { hasText: "research" }).click();
  await child.getByText("published").waitFor();
  expect(await child.getByRole("button").count()).toBe(0);
  await child.getByRole("link").click();
  await eventually(() => cards(page)).toEqual(["Look into it: waiting", "After the answer: completed"]);
  expect(await composer(page).count()).toBe(0);
});

test("a fork opens with the history up to its reply", async () => {
  const chat = stage.chat();
  for (const text of ["echo one", "echo two"]) await chat.ask(text);
  const page = await stage.open(chat.id);
  await page.getByRole("button", { name: "Fork from here" }).first().click();
  await shows(page, "idle", "echo one", "one");
  expect(page.url()).toContain(`#chat=${chat.id}%7E`);
  await page.locator(".sidebar [aria-current]").getByText("Fork").waitFor();
  await page.getByRole("main").getByRole("link", { name: "Fork" }).click();
  await shows(page, "idle", "echo one", "one", "echo two", "two");
});

test("an admin opens what the model was sent, with what changed marked, and saves the whole log", async () => {
  const chat = stage.chat();
  for (const text of ["echo one", "echo two", "echo formal"]) await chat.ask(text);
  const page = await stage.open(chat.id);
  const dialog = page.getByRole("dialog");
  const marked = (mark) => dialog.locator(`.${mark} > summary > span`).allTextContents();
  await page.locator("button.span").nth(1).press("Enter");
  await dialog.getByText("Nothing that was sent before has changed.").waitFor();
  expect([await marked("changed"), await marked("new")]).toEqual([[], ["one", "echo two"]]);
  await page.keyboard.press("Escape");
  await eventually(() => focused(page)).toMatch(/^model/);

  await page.locator("button.span").nth(2).click();
  await dialog.getByText(/The instructions changed at event \d+/).waitFor();
  expect(await dialog.locator(".changed pre").allTextContents()).toEqual(["Be brief.", "Be formal."]);
  await click(page, "Close");
  const lines = (await downloadOf(page, "Save for a test")).trimEnd().split("\n");
  expect(lines.map((line) => JSON.parse(line))).toEqual(await chat.log());
});

test("tildes, asterisks, entities and HTML read as they were meant, and stay text", async () => {
  const { page, reply } = await stage.begin();
  const block = "<div>\n  <b>one</b>\n  two\n</div>";
  reply.say(
    `5~10 minutes and 20~30 dollars, 2*3*4 &rarr; &#36;&lt;i&gt; &no; ~~gone~~\n\n| a |\n|---|\n| x<br>y |\n\n${block}`,
  );
  const markdown = page.locator(".history .markdown");
  expect(await markdown.locator("p").innerText()).toBe("5~10 minutes and 20~30 dollars, 2*3*4 → $<i> &no; gone");
  expect(await markdown.locator("del, em, i, b").allTextContents()).toEqual(["gone"]);
  expect(await markdown.locator("td").innerText()).toBe("x\ny");
  expect(await markdown.locator("pre").innerText()).toBe(block);
});

test("formulas are drawn, one that is wrong or asks for a link stays text, and a link's entities are decoded", async () => {
  const { page, reply } = await stage.begin();
  const unsafe = "$\\href{https://example.com}{x}$ $\\nothing{<b>}$";
  reply.say(`**注意：**这是 $\\frac{a}{b}$ \\[\\text{<b>x</b>}\\] ${unsafe} [q](https://example.com/?a=1&amp;b=2)`);
  const markdown = page.locator(".history .markdown");
  expect(await markdown.locator("strong").textContent()).toBe("注意：");
  expect(await markdown.locator("math").allTextContents()).toEqual(["ab", "<b>x</b>"]);
  expect(await markdown.textContent()).toContain(unsafe);
  expect(await markdown.locator("[href], b").evaluateAll((all) => all.map(({ href }) => href))).toEqual([
    "https://example.com/?a=1&b=2",
  ]);
});

test("a draft and its file are kept while another conversation is open", async () => {
  const page = await stage.open();
  await composer(page).fill("Half a thought");
  await page.locator("[type=file]").setInputFiles({ name: "a.png", mimeType: "image/png", buffer: PNG });
  await page.getByRole("link", { name: "New conversation" }).click();
  await eventually(() => composer(page).inputValue()).toBe("");
  await page.goBack();
  await eventually(() => composer(page).inputValue()).toBe("Half a thought");
  await page.getByLabel("Attached files").getByText("a.png").waitFor();
});
