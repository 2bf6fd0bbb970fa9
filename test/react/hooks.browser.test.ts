import type { Page, Route } from "playwright-core";
import { createId } from "turnlog/client";
import { expect, test } from "vitest";
import { eventually } from "../app/playground/page.ts";
import { callTools, say } from "../client/manual-provider.ts";
import { useSite } from "./site.ts";

const site = useSite("test/client/worker.ts", "test/react/probe.tsx");

async function open(id = createId()) {
  const page = await site.open({ id });
  await page.waitForFunction("window.chat?.loaded");
  return { page, id };
}

/** Starts a call in the page, and does not wait for the reply that it leads to. */
const run = (page: Page, code: string) => page.evaluate(`void ${code}`);

function shows(page: Page, status: string, ...texts: unknown[]) {
  return eventually(() =>
    page.evaluate(() => [
      window.chat.status,
      ...window.chat.messages.flatMap(({ parts }) => parts.flatMap((part) => part.text ?? part.output ?? [])),
    ]),
  ).toEqual([status, ...texts]);
}

test("the transport's body and the request's reach the agent", async () => {
  const { page } = await open();
  await run(page, 'chat.sendMessage({ text: "Go" }, { body: { model: "large" } })');
  callTools(await site.provider.next(), "body");
  say(await site.provider.next(), "Done");
  await shows(page, "ready", "Go", { plan: "pro", model: "large" }, "Done");
});

test("`regenerate` after a failure goes on from the tool's result, and otherwise answers again", async () => {
  const { page } = await open();
  await run(page, 'chat.sendMessage({ text: "Count" })');
  callTools(await site.provider.next(), "count");
  (await site.provider.next()).fail(401);
  await shows(page, "error", "Count", "counted");
  await page.waitForFunction("chat.canRetry");
  await run(page, "chat.regenerate()");
  say(await site.provider.next(), "Done");
  await shows(page, "ready", "Count", "counted", "Done");
  expect(await page.evaluate("native.stores")).toEqual({ shown: 1 });
  await run(page, "chat.regenerate()");
  say(await site.provider.next(), "Anew");
  await shows(page, "ready", "Count", "Anew");
});

test("an edit shows in another tab, and an erasure empties both", async () => {
  const { page, id } = await open();
  const { page: other } = await open(id);
  for (const word of ["a", "b", "c"]) await page.evaluate(`chat.sendMessage({ text: "echo ${word}" })`);
  await run(page, 'chat.sendMessage({ text: "echo x", messageId: chat.messages[2].id })');
  for (const tab of [page, other]) await shows(tab, "ready", "echo a", "a", "echo x", "x");
  await fetch(`${site.worker.url}/chat/${id}`, { method: "DELETE" });
  for (const tab of [page, other]) await shows(tab, "ready");
});

test("a tool of the page runs once in a turn that began elsewhere, and an approval beside it can still be given", async () => {
  const { page, id } = await open();
  await site.chat(id).send("Go");
  callTools(await site.provider.next(), "locate", "refund");
  await shows(page, "ready", "Go", "Lisbon");
  await run(page, "chat.addToolApprovalResponse({ id: chat.messages[1].parts.at(-1).approval.id, approved: true })");
  say(await site.provider.next(), "Done");
  await shows(page, "ready", "Go", "Lisbon", "refunded", "Done");
  expect(await page.evaluate("seen")).toEqual(["locate"]);
});

test("a message that did not get through stays, and `retry` sends it once", async () => {
  const { page } = await open();
  await page.route("**/ai-sdk", (route) => route.abort());
  await run(page, 'chat.sendMessage({ text: "echo a" })');
  await shows(page, "error", "echo a");
  await page.unrouteAll();
  expect(await page.evaluate("chat.canRetry")).toBe(true);
  await run(page, "chat.retry()");
  await shows(page, "ready", "echo a", "a");
});

test("an answer is sent although another tab has just answered the call before it differently", async () => {
  const { page, id } = await open();
  await run(page, 'chat.sendMessage({ text: "Go" })');
  callTools(await site.provider.next(), "refund", "refund");
  await page.waitForFunction("chat.status === 'ready' && chat.conversation.pendingCalls.length === 2");
  const [first] = await page.evaluate("chat.conversation.pendingCalls");
  await page.route("**/ai-sdk", (route) => route.abort());
  await run(
    page,
    "chat.conversation.pendingCalls.map(({ id }) => chat.addToolApprovalResponse({ id, approved: true }))",
  );
  await page.waitForFunction("chat.status === 'error' && chat.canRetry");
  await page.unrouteAll();
  await site.chat(id).answer(first.id, { approved: false });
  await page.waitForFunction("chat.conversation.pendingCalls.length === 1");
  await run(page, "[chat.retry(), chat.retry()]");
  say(await site.provider.next(), "Done");
  await shows(page, "ready", "Go", "refunded", "Done");
});

test("a sub-agent's approvals are sent one by one, even if the second is given before the first has a response", async () => {
  const { page } = await open();
  await run(page, 'chat.sendMessage({ text: "Go" })');
  callTools(await site.provider.next(), ["ask", { task: "Refund both" }]);
  callTools(await site.provider.next(), "refund", "refund");
  const asking = "chat.messages.at(-1).parts.filter(({ state }) => state === 'approval-requested')";
  const given = Promise.withResolvers<void>();
  async function holdResponse(route: Route) {
    const response = await route.fetch();
    await given.promise;
    await route.fulfill({ response });
  }
  await page.route("**/ai-sdk", holdResponse, { times: 1 });
  for (const count of [2, 1]) {
    await page.waitForFunction(`${asking}.length === ${count} && chat.conversation.pendingCalls.length === ${count}`);
    await run(page, `chat.addToolApprovalResponse({ id: ${asking}[0].approval.id, approved: true })`);
  }
  given.resolve();
  say(await site.provider.next(), "Both");
  say(await site.provider.next(), "Done");
  await shows(page, "ready", "Go", "Both", "Done");
});

test("an approval that the server refuses is taken back, with the reason shown", async () => {
  const { page } = await open();
  // The answer is refused before the hook has read the reply that asks for it.
  const refused = Promise.withResolvers<void>();
  await page.route("**/ai-sdk/*", (route) => refused.promise.then(() => route.continue()));
  await run(page, 'chat.sendMessage({ text: "Go" })');
  callTools(await site.provider.next(), "refund");
  const isAsking = "chat.messages[1]?.parts.at(-1).state === 'approval-requested'";
  const approve = "chat.addToolApprovalResponse({ id: chat.messages[1].parts.at(-1).approval.id, approved: true })";
  await page.waitForFunction(`chat.status === 'ready' && ${isAsking}`);
  await page.route("**/ai-sdk", (route) => route.fulfill({ status: 403, json: { error: { code: "forbidden" } } }));
  await run(page, approve);
  await page.waitForFunction("chat.error");
  refused.resolve();
  await page.waitForFunction(isAsking);
  expect(await page.evaluate("chat.error?.code")).toBe("forbidden");
  await page.unrouteAll();
  await run(page, approve);
  say(await site.provider.next(), "Done");
  await shows(page, "ready", "Go", "refunded", "Done");
});

test("a message that the server refuses does not hold up the next, and is not sent again", async () => {
  const { page } = await open();
  const refusal = { status: 422, json: { error: { code: "rejected" } } };
  await page.route("**/ai-sdk", (route) => route.fulfill(refusal), { times: 1 });
  await run(page, 'chat.sendMessage({ text: "echo a" })');
  await shows(page, "error", "echo a");
  await run(page, 'chat.sendMessage({ text: "echo b" })');
  await shows(page, "ready", "echo b", "b");
});

test("a stop straight after a send ends that turn", async () => {
  const { page } = await open();
  const arrived = page.waitForResponse("**/ai-sdk");
  await run(page, 'chat.sendMessage({ text: "Go" })');
  await arrived;
  await page.evaluate("chat.stop()");
  await shows(page, "ready", "Go");
  await eventually(() => page.evaluate("native.history.at(-1).reason")).toBe("cancelled");
});

test("a refusal shows, a later token mends it, and another id gives another conversation", async () => {
  const [id, next] = [createId(), createId()];
  await site.chat(id).send("echo a");
  await site.chat(next).send("echo b");
  const page = await site.open({ id, user: "nobody" });
  await eventually(() => page.evaluate("[window.chat?.error?.status, window.native?.error?.status]")).toEqual([
    401, 401,
  ]);
  for (const [props, word] of [
    [{ id, user: "user" }, "a"],
    [{ id: next, user: "user" }, "b"],
  ]) {
    await page.evaluate((given) => window.setProps(given), props);
    await shows(page, "ready", `echo ${word}`, word);
    await eventually(() => page.evaluate("native.history.map((entry) => entry.content)")).toEqual([
      `echo ${word}`,
      word,
    ]);
  }
});

test("an upload reports its progress, and a refused one its reason", async () => {
  const { page } = await open();
  const upload = (type: string) =>
    page.evaluate(async (type) => {
      const shares = [];
      const file = new File(["a".repeat(8_000_000)], "a.txt", { type });
      const result = await window.native
        .upload(file, { onProgress: (share) => shares.push(share) })
        .catch((error) => ({ code: error.code }));
      return { shares, ...result };
    }, type);
  const { shares, size } = await upload("text/plain");
  expect([size, shares[0], shares.at(-1)]).toEqual([8_000_000, 0, 1]);
  expect(shares.length).toBeGreaterThan(2);
  await page.route("**/files?*", (route) => route.fulfill({ status: 413, json: { error: { code: "too_large" } } }));
  expect(await upload("text/plain")).toMatchObject({ code: "too_large" });
});

test("a turn that ends before its stream is asked for is shown all the same", async () => {
  const { page, id } = await open();
  const asked = Promise.withResolvers<Route>();
  await page.route("**/stream", asked.resolve, { times: 1 });
  await site.chat(id).send("Go");
  const route = await asked.promise;
  say(await site.provider.next(), "Done");
  await page.waitForFunction("native.status === 'idle'");
  let streams = 0;
  page.on("request", (request) => request.url().endsWith("/stream") && streams++);
  await route.continue();
  await shows(page, "ready", "Go", "Done");
  expect(streams).toBe(0);
});

test("a nested client tool runs in the page, and a question whose answer is refused asks again", async () => {
  const { page } = await open();
  await run(page, 'chat.sendMessage({ text: "Go" })');
  callTools(await site.provider.next(), "trip");
  // The page answers every call with "Lisbon", which is no number.
  await page.waitForFunction("seen.length === 2");
  await eventually(() => page.evaluate("chat.messages.at(-1).parts.at(-1).state")).toBe("input-available");
  await run(page, 'chat.addToolOutput({ toolCallId: native.pendingCalls[0].id, tool: "question", output: "Two" })');
  await eventually(() => page.evaluate("[chat.error?.code, chat.messages.at(-1).parts.at(-1).state]")).toEqual([
    "invalid_request",
    "input-available",
  ]);
  await run(page, 'chat.addToolOutput({ toolCallId: native.pendingCalls[0].id, tool: "question", output: 3 })');
  say(await site.provider.next(), "Done");
  await shows(page, "ready", "Go", "Lisbon", 3, "Done");
  expect(await page.evaluate("seen")).toEqual(["locate", "question"]);
});

test("an approval is sent although the page switches to another conversation at once", async () => {
  const { page, id } = await open();
  await run(page, 'chat.sendMessage({ text: "Go" })');
  callTools(await site.provider.next(), "refund", "refund");
  await page.waitForFunction('chat.status === "ready" && chat.conversation.pendingCalls.length === 2');
  await run(
    page,
    `chat.addToolApprovalResponse({ id: chat.conversation.pendingCalls[0].id, approved: true })
      .then(() => setProps({ id: "${createId()}", user: "user" }))`,
  );
  await eventually(async () => (await (await fetch(`${site.worker.url}/chat/${id}`)).json()).pendingCalls).toHaveLength(
    1,
  );
});
