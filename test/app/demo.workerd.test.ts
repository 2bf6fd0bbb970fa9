import { readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { docx, orders } from "../documents/files.ts";
import { textured } from "../images/pictures.ts";
import { descsOf, streamedText } from "../support/events.ts";
import { chatAt } from "../support/http.ts";
import { longTest } from "../support/long.ts";
import { until } from "../worker/object/harness.ts";
import { startShipped, useShipped } from "./shipped.ts";

let worker: Awaited<ReturnType<typeof startShipped>>;
beforeAll(async () => {
  worker = await startShipped({ LOCAL_DEV: "true" });
});
afterAll(() => worker.close());

// The demo model speaks slowly, so these run side by side.
test.concurrent("a sum streams a turn with a tool call, and the reply says that it is rule-based", async () => {
  const chat = chatAt(worker.url);
  const events = await (await chat.stream("What is 2 + 3?")).all();

  expect(descsOf(events, "PostToolCall")).toMatchObject([{ toolCall: { name: "calculate" }, result: 5 }]);
  expect(streamedText(events)).toBe("`2 + 3` is **5**.\n\n*Rule-based demo model, no AI.*");
  expect(events.at(-1)?.desc).toMatchObject({ reason: "completed", usage: { estimated: true } });
  await chat.log();
});

test.concurrent.each([
  ["What is (2 + 3) * 7?", /is \*\*35\*\*/],
  ["What is 1 / 0?", /did not go through.*not a finite number/],
  ["What time is it in Asia/Tokyo?", /^It is \w+day.* \d{4} at \d\d:\d\d:\d\d GMT\+9/],
  ["What time is it?", /^It is .* UTC\./],
  ["What time is it in Nowhere/Land?", /"Nowhere\/Land" is not an IANA time zone/],
  ["What is 6 * 7? What time is it?", /\*\*42\*\*.*It is/s],
  ["Count to 3", /^1, 2, 3\./],
  ["Hello", /^I am a rule-based demo model/],
])("%s is answered with %s", async (message, reply) => {
  expect((await chatAt(worker.url).ask(message)).content).toMatch(reply);
});

test.concurrent("a timer shows its progress while the chat goes on, and its end comes back as a turn", async () => {
  const chat = chatAt(worker.url);
  const events = await chat.follow();
  expect((await chat.ask("Start a timer for 4 seconds")).content).toContain("The timer is running.");
  expect((await events.until("ToolProgress")).desc).toMatchObject({ data: { total: 4 } });
  await until(async () => (await chat.state()).messages.at(-1).content.startsWith("The timer of 4 s has ended."));
  await events.hangUp();
  await chat.log();
});

longTest.concurrent("a timer outlives a restart", async ({ onTestFinished }) => {
  const own = await startShipped({ LOCAL_DEV: "true" });
  onTestFinished(() => own.close());
  const chat = chatAt(own.url);
  const events = await chat.stream("Start a timer for 6 seconds");
  await events.until("ToolCallSuspended");
  await events.hangUp();
  await own.restart();
  await until(async () => (await chat.state()).messages.at(-1).content.startsWith("The timer of 6 s has ended."));
  expect(descsOf(await chat.log(), "ToolCallFinished")).toHaveLength(1);
});

test.concurrent("the notice of a cancelled timer is not taken for the user's words", async () => {
  const chat = chatAt(worker.url);
  await chat.ask("Start a timer for 5 minutes");
  await chat.cancel({ call: (await chat.state()).suspendedCalls[0].id });
  await until(async () => (await chat.state()).suspendedCalls.length === 0);
  expect((await chat.ask("1 + 1")).content).toContain("**2**");
});

test.concurrent("asked to go on after a stop, it says that it cannot", async () => {
  const chat = chatAt(worker.url);
  const events = await chat.stream("Count to 500");
  await events.until("AssistantMessageDelta");
  await chat.cancel();
  await events.all();
  expect((await chat.json("POST", "/step")).content).toContain("It takes a real model to go on");
});

test.concurrent("the helper works in a conversation of its own", async () => {
  const chat = chatAt(worker.url);
  const { content } = await chat.ask("Ask the helper to work out 1,250 * 4");
  expect(content).toBe("The helper says: `1250 * 4` is **5000**.\n\n*Rule-based demo model, no AI.*");
  const [{ child }] = descsOf(await chat.log(), "ToolCallSuspended");
  expect((await chatAt(worker.url, {}, child).state()).messages[0].content).toBe("work out 1,250 * 4");
});

test.concurrent("the line that names a second author is passed over", async () => {
  const chat = chatAt(worker.url);
  await chat.json("POST", "/messages", {
    messages: [
      { role: "user", content: "Hello", author: "a/b" },
      { role: "assistant", content: "Hello" },
    ],
  });
  expect((await chat.ask("What is 6 * 7?")).content).toContain("**42**");
  const reply = (await chat.state()).messages.at(-1);
  expect(JSON.stringify(await chat.json("GET", `/requests/${reply.seq}?private=1`))).toContain("<message from=");
});

test.concurrent("a note is saved, and clearing the notes waits for approval", async () => {
  const chat = chatAt(worker.url);
  await chat.ask("Remember that the launch is on Friday");
  const { pendingCalls } = await chat.ask("Clear my notes");
  expect(await chat.state()).toMatchObject({ status: "waiting", stores: { notes: ["the launch is on Friday"] } });

  const result = await chat.json("POST", `/calls/${pendingCalls[0].id}`, { approved: true });
  expect(result.content).toContain("Your notes are cleared.");
  expect((await chat.state()).stores).toEqual({ notes: [] });
});

test.concurrent("a reminder comes back as a turn of its own", async () => {
  const chat = chatAt(worker.url);
  await chat.ask("Remind me in 1 second to stretch");

  await until(async () => (await chat.state()).messages.at(-1).content.includes("your reminder: **stretch**"));
  expect((await chat.state()).queued).toEqual([]);
});

test.concurrent("a reminder cannot set another", async () => {
  const chat = chatAt(worker.url);
  const { content } = await chat.ask({ content: "Remind me in 1 second to go on", meta: { reminder: true } });

  expect(content).toContain("A reminder cannot set another reminder.");
  expect((await chat.state()).queued).toEqual([]);
});

test.concurrent("the notes are bounded", async () => {
  const chat = chatAt(worker.url);
  await chat.json("PUT", "/stores/notes", Array(50).fill("note"));

  expect((await chat.ask("Remember one more")).content).toContain("There are already 50 notes.");
});

test.concurrent("it is open under a loopback name only", async () => {
  const response = await worker.miniflare.dispatchFetch("http://rebound.example/chat/one");

  expect(response.status).toBe(503);
  expect(await response.text()).toContain("API_TOKEN");
});

test.concurrent("notes reach the model as facts, which the rules pass over, and go with a rewind", async () => {
  const chat = chatAt(worker.url);
  await chat.ask({ id: "first", content: "Remember that it is time to go" });
  await chat.json("PUT", "/stores/notes", ["9 + 9"]);
  expect((await chat.ask("What is 1 + 1?")).content).toMatch(/^`1 \+ 1` is \*\*2\*\*\.\n\n\*Rule/);
  expect(descsOf(await chat.log(), "FactsSet").at(-1).content).toContain("9 + 9");
  await chat.ask({ id: "second", content: "Remember the milk" });
  await chat.json("POST", "/regenerate", { messageId: "second", content: "Count to 1" });
  expect((await chat.state()).stores).toEqual({ notes: ["9 + 9"] });
});

test.concurrent.each([
  ["orders.csv", "region,total\nNorth,4711", /orders\.csv\n {4}region,total\n {4}North,4711/],
  ["orders.xlsx", orders(3), /orders\.xlsx.*id.*date.*region.*Customer’s order/s],
  ["terms.docx", docx("<w:p><w:r><w:t>Pay within 30 days.</w:t></w:r></w:p>"), /Pay within 30 days/],
  ["playground.png", readFileSync("docs/playground.png"), /Your file has arrived/],
])("the reply to %s shows what the model was given", async (name, body, expected) => {
  const chat = chatAt(worker.url);
  const upload = await fetch(`${worker.url}/chat/${chat.id}/files?name=${name}`, { method: "POST", body });
  expect((await chat.ask({ content: "Look", attachments: [await upload.json()] })).content).toMatch(expected);
});

test("with no Images binding, a large photo goes to the model as it is", async () => {
  const { url } = await useShipped({ LOCAL_DEV: "true" }, { images: undefined });
  const photo = await textured(3_000, 100, 50).jpeg().toBuffer();
  const attachments = [{ mediaType: "image/jpeg", url: `data:image/jpeg;base64,${photo.toString("base64")}` }];
  const { content, removed } = await chatAt(url).ask({ content: "Look", attachments });
  expect([content, removed]).toEqual([expect.stringContaining("Your file has arrived"), undefined]);
});
