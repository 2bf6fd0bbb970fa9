// Scripts, nested calls, questions, and what MCP servers ask of a user.
import { expect, onTestFinished, test } from "vitest";
import { said, startAsking, startMcp, startTasks } from "../../mcp/server.ts";
import { startOAuthMock } from "../../support/oauth.ts";
import { useShipped } from "../shipped.ts";
import { calls, click, composer, eventually, openPage, PHONE, send, shows, tabTo } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage({}, { entry: "test/app/playground/tools-worker.ts", objects: { CREDENTIALS: "Credentials" } });

const MARKUP = "<img src=x onerror=alert(1)>";
const groups = (page) => page.locator(".group > summary").allTextContents();
const prefixOf = (kind: string, { url }) => `${kind}-${new URL(url).port}`;
const expand = (page) => page.locator(".history .tool > details > summary").first().click();
const parts = (page) => page.locator(".script-outcome :is(dt, dd)").allTextContents();

/** The same conversation, as another member of the team sees it. */
const openAs = (user: string, id: string) =>
  stage.open(id, PHONE, (page) => page.context().addCookies([{ name: "user", value: user, url: stage.site.url }]));

/** Lets the model end its turn, and gives the result that it had read last. */
async function finish(page) {
  const reply = await stage.next();
  reply.say("Finished");
  await page.locator(".history").getByText("Finished").waitFor();
  return reply.body.messages.at(-1).content;
}

test("a script's 1,000 calls are counted, and its approvals are answered singly and all at once", async () => {
  const { chat, page, reply } = await stage.begin();
  const code = `const read = await Promise.allSettled(Array.from({ length: 960 }, (_, id) => tools.get_order({ id })));
const late = read.filter(({ value }) => value?.late).map(({ value }) => value.id);
console.log(late.length, "are late");
const done = await Promise.allSettled(late.map((id) => tools.refund({ id, note: ${JSON.stringify(MARKUP)} })));
files.write("late.csv", late.join("\\n"));
return done.filter(({ value }) => value).length;`;
  reply.call("run_script", { code });
  const rows = page.locator(".approvals > li");
  const read = ["get_order 959 done", "get_order 1 failed"];
  await eventually(() => rows.count()).toBe(40);
  await eventually(() => groups(page)).toEqual(read);
  expect(await rows.last().locator("code").textContent()).toBe(`refund {"id":936,"note":"${MARKUP}"}`);

  const intern = await openAs("intern", chat.id);
  await eventually(() => groups(intern)).toEqual(read);
  await click(intern, "Approve all");
  await intern
    .getByRole("alert")
    .getByText(/may not answer/)
    .waitFor();

  await rows.first().getByRole("button", { name: "Deny" }).click();
  await eventually(() => groups(page)).toEqual([...read, "refund 1 denied"]);
  await page.getByText("To approve: 39 × refund").waitFor();
  const posted = [];
  page.on("request", (request) => request.method() === "POST" && posted.push(request.url().split("/").at(-1)));
  await tabTo(page, "Approve all", "Shift+Tab", 6);
  await page.keyboard.press("Enter");
  await finish(page);
  expect(posted).toEqual(["calls"]);

  await page.reload();
  await expand(page);
  await eventually(() => groups(page)).toEqual([...read, "refund 1 denied", "refund 39 done"]);
  expect(await page.getByLabel("Script").locator("li").allTextContents()).toEqual(code.split("\n"));
  expect(await parts(page)).toEqual(["Logs", "40 are late", "Result", "39"]);
  await page.getByRole("button", { name: "late.csv" }).waitFor();
  await page.getByText("959 done").click();
  await click(page, "Show more (939 left)");
  const inputs = await page.locator(".group .input").allTextContents();
  expect([inputs.length, ...inputs.slice(11, 15)]).toEqual([220, "11", "12", "14", "15"]);
  await page.locator(".span").getByText("39× refund").waitFor();
});

test("a failed script marks its line, and shows its logs and its sub-agent", async () => {
  const { page, reply } = await stage.begin();
  const code = `\`\`\`js\nconsole.log(await tools.research({ task: "echo ${MARKUP}" }));\nnull.total;\n\`\`\``;
  reply.call("run_script", { code });
  await finish(page);
  await expand(page);
  expect(await page.locator(".script > .failed").textContent()).toBe("null.total;");
  expect(await parts(page)).toEqual(["Error", expect.stringContaining("line 3"), "Logs", MARKUP]);
  await page.locator(".nested summary").click();
  await page.locator(".child .markdown").getByText(MARKUP).waitFor();
});

test("the model's own calls that wait together can all be denied", async () => {
  const { page, reply } = await stage.begin();
  for (const id of [1, 2]) reply.raw.toolCall("refund", { id });
  reply.raw.finish();
  await page.getByText("2 × refund").waitFor();
  await click(page, "Deny all");
  await finish(page);
  expect(await calls(page)).toEqual(["refund denied", "refund denied"]);
});

test("a question is a form, which keeps its values when the server refuses them, and can be declined", async () => {
  const { page, reply } = await stage.begin();
  const titled = [1, 2].map((value) => ({ const: value, title: `Class ${value}` }));
  const properties = {
    name: { type: "string", title: MARKUP, minLength: 3 },
    email: { type: "string", format: "email" },
    at: { type: "string", format: "date-time", default: "2030-01-02T03:04:00Z" },
    bags: { type: "integer", default: 2 },
    window: { type: "boolean", default: true },
    travel: { oneOf: titled, default: 2 },
    meals: { type: "array", items: { enum: ["tea", "soup", "cake"] }, default: ["tea"] },
    extra: { type: "object" },
  };
  reply.call("ask", { message: MARKUP, schema: { type: "object", properties, required: ["name"] } });
  const form = page.getByRole("form", { name: "Question" });
  expect(await form.locator("p").textContent()).toBe(MARKUP);
  await form.getByLabel(MARKUP).fill("Al");
  await form.getByLabel("window").uncheck();
  await form.getByLabel("cake").check();
  await form.getByLabel("extra").fill("{a");
  await click(page, "Answer");
  await form.getByText("extra is not valid JSON").waitFor();
  await form.getByLabel("extra").fill('{"a":1}');
  await click(page, "Answer");
  await form.getByRole("alert").getByText(/name/).waitFor();
  await form.getByLabel(MARKUP).fill("Ali");
  await page.keyboard.press("Enter");
  const next = await stage.next();
  expect(JSON.parse(next.body.messages.at(-1).content)).toEqual({
    name: "Ali",
    at: "2030-01-02T03:04:00.000Z",
    bags: 2,
    window: false,
    travel: 2,
    meals: ["tea", "cake"],
    extra: { a: 1 },
  });
  next.call("ask", { message: "Visit\nhttps://example.com/pay", schema: { type: "object", properties: {} } });
  await form.getByRole("link", { name: "https://example.com/pay" }).waitFor();
  await click(page, "Decline");
  expect(await finish(page)).toContain("declined");
});

async function beginSignIn() {
  const mock = await startOAuthMock({ openList: true });
  onTestFinished(() => mock.close());
  const { chat, page, reply } = await stage.begin("Who am I?", prefixOf("oauth", mock));
  reply.call("desk_whoami");
  const signIn = async () => (await Promise.all([page.context().waitForEvent("page"), click(page, "Sign in")]))[0];
  return { mock, chat, page, signIn };
}

async function allow(popup, account: string) {
  await popup.getByLabel("Account").fill(account);
  await click(popup, "Allow");
}

test("a user asks, signs in during a restart, gets the answer without typing again, and signs out", async () => {
  const { mock, chat, page, signIn } = await beginSignIn();
  const other = await openAs("bea", chat.id);
  await other.getByText("Waiting for local to sign in.").waitFor();
  expect(await other.getByRole("button", { name: "Sign in" }).count()).toBe(0);
  const popup = await signIn();
  await popup.getByLabel("Account").waitFor();
  await stage.site.restart();
  await allow(popup, "ada");
  expect(await finish(page)).toBe("ada");
  await shows(page, "idle", "Who am I?", "Finished");

  await click(page, "Connections");
  await page.getByRole("dialog").getByText(new URL(mock.url).origin).waitFor();
  await click(page, "Sign out");
  await page.getByText("You are not signed in to any server").waitFor();
  expect(mock.accounts()).toEqual([]);
});

test("a sign-in that is finished in another browser is confirmed by typing its code", async () => {
  const { chat, page } = await beginSignIn();
  await page.evaluate(() => Object.assign(window, { open: () => ({ closed: true }) }));
  await click(page, "Sign in");
  const elsewhere = await stage.browser.newPage({ extraHTTPHeaders: { "x-anonymous": "yes" } });
  onTestFinished(() => elsewhere.close());
  await elsewhere.goto((await chat.state()).pendingCalls[0].url);
  await elsewhere.getByRole("link", { name: "Continue" }).click();
  await allow(elsewhere, "cy");
  for (const code of ["wrong", await elsewhere.locator("code").textContent()]) {
    await page.getByLabel("Code").fill(code);
    await click(page, "Confirm");
    if (code === "wrong") await page.getByRole("alert").waitFor();
  }
  expect(await finish(page)).toBe("cy");
});

test("a server's question is answered after a restart", async () => {
  const server = await startAsking();
  const { page, reply } = await stage.begin("Book it", prefixOf("mcp", server));
  reply.call("desk_book");
  await page.getByLabel("seat").selectOption("2B");
  await stage.site.restart();
  await click(page, "Answer");
  expect(await finish(page)).toBe("booked 2B under hold-7");
  expect(server.effects).toEqual(["held", "booked 2B"]);
});

test("a server's task shows its status, and ends after a restart", async () => {
  const server = await startTasks({ pollIntervalMs: 100 });
  const { page, reply } = await stage.begin("Render it", prefixOf("mcp", server));
  reply.call("desk_render");
  await eventually(() => server.tasks.length).toBe(1);
  await server.tasks[0].status(MARKUP);
  await page.locator(".nested .outcome").getByText(MARKUP, { exact: true }).waitFor();
  await stage.site.restart();
  await server.tasks[0].complete(said("film.mp4"));
  expect(await finish(page)).toBe("film.mp4");
  expect(server.tasks).toHaveLength(1);
});

test("a server that is unavailable is shown, also after a reload", async () => {
  const server = await startMcp(() => {});
  server.intercept = (_, response) => response.writeHead(503).end();
  const { page, reply } = await stage.begin("Hello", prefixOf("mcp", server));
  reply.say("Hi");
  await page.locator(".history").getByText("desk").waitFor();
  await page.reload();
  await page.locator(".history").getByText("desk").waitFor();
});

test("the shipped demo sums an uploaded CSV with a script", async () => {
  const site = await useShipped({ LOCAL_DEV: "true" });
  const page = await openPage(stage.browser, site.url);
  const buffer = Buffer.from(`id,amount\n${Array.from({ length: 5_000 }, (_, id) => `${id},2`).join("\n")}`);
  await page.locator("[type=file]").setInputFiles({ name: "sales.csv", mimeType: "text/csv", buffer });
  await send(page, "Sum the amount column");
  await page
    .locator(".history .markdown")
    .getByText(/10,?000/)
    .waitFor();
  await expand(page);
  await page.getByLabel("Script").getByText("files.rows").waitFor();
  expect(await page.getByRole("button", { name: "Connections" }).count()).toBe(0);
});

test("a suggestion takes the attached file along, and a regeneration names the reminder of a nested call", async () => {
  const site = await useShipped({ LOCAL_DEV: "true" });
  const page = await openPage(stage.browser, site.url);
  const suggestion = page.getByRole("button", { name: "Help me set a reminder" });
  const upload = Promise.withResolvers<void>();
  await page.route("**/files?*", (route) => upload.promise.then(() => route.continue()));
  await page.locator("[type=file]").setInputFiles({ name: "a.txt", mimeType: "text/plain", buffer: Buffer.from("a") });
  await suggestion.click();
  await eventually(() => composer(page).inputValue()).toBe("Help me set a reminder");
  upload.resolve();
  await page.getByLabel("Upload of a.txt").waitFor({ state: "detached" });
  await suggestion.click();
  await page.locator(".history .user").getByText("a.txt").waitFor();

  await page.getByLabel("Remind me to").fill("Drink water");
  await page.getByLabel("Unit").selectOption("hours");
  await click(page, "Answer");
  await click(page, "Regenerate");
  expect(await page.getByLabel("What goes").textContent()).toContain("Drink water");
});
