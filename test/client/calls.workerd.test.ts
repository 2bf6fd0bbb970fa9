import { callOf, callsOf } from "turnlog/client";
import { expect, test } from "vitest";
import { callTools, say } from "./manual-provider.ts";
import { echo, PATIENT, until, useWorker } from "./setup.ts";

const app = useWorker();

const lineOf = ({ name, state, calls }) => [`${name} ${state}`, ...calls.map(lineOf)].join(" > ");
const idOf = (chat, name) => callsOf(chat.getSnapshot()).findLast((call) => call.name === name).id;

/** The states are these in the view that followed the stream, and in one that is loaded now. */
async function expectCalls(chat, ...lines) {
  await expect.poll(() => callsOf(chat.getSnapshot()).map(lineOf), PATIENT).toEqual(lines);
  await app.expectSameAsLoaded(chat);
}

async function startErrand(chat) {
  await chat.send("Go");
  callTools(await app.provider.next(), "errand");
  say(await app.provider.next(), "It is running");
  await until(chat).toMatchObject({ status: "idle" });
  return idOf(chat, "errand");
}

function report(chat, id, body) {
  const headers = { "X-Admin": "1", "Content-Type": "application/json", Prefer: "respond-async" };
  return fetch(`${app.worker.url}/chat/${chat.id}/calls/${id}`, {
    method: "POST",
    headers,
    body: JSON.stringify(body),
  });
}

test("a call goes from being written to its result, and a finished entry keeps its identity", async () => {
  const chat = await app.open();
  await chat.send("Go");
  const reply = await app.provider.next();
  reply.toolCall("count");
  await expectCalls(chat, "count writing");
  callTools(reply, "missing", "refund", "locate");
  await expectCalls(chat, "count done", "missing invalid", "refund waiting", "locate waiting");
  const counted = callOf(chat.getSnapshot(), idOf(chat, "count"));
  expect(counted).toMatchObject({ result: "counted", progress: undefined });

  await chat.answer(idOf(chat, "refund"), { approved: false });
  await expectCalls(chat, "count done", "missing invalid", "refund notStarted", "locate waiting");
  await chat.answer(idOf(chat, "locate"), { error: "No signal" });
  callTools(await app.provider.next(), "refund");
  await until(chat).toMatchObject({ status: "waiting" });
  await chat.stop();
  await expectCalls(chat, "count done", "missing invalid", "refund denied", "locate failed", "refund notRun");
  expect(callOf(chat.getSnapshot(), counted.id)).toBe(counted);
});

test("only the call whose handler runs is running, and a stop leaves its outcome unknown", async () => {
  const chat = await app.open();
  await chat.send("Go");
  callTools(await app.provider.next(), "hang", "count");
  await expectCalls(chat, "hang running", "count notStarted");
  await chat.stop();
  await expectCalls(chat, "hang unknown", "count notRun");
});

test("a sub-agent's approval is inside the call that started the sub-agent", async () => {
  const chat = await app.open();
  await chat.send("Go");
  callTools(await app.provider.next(), ["ask", { task: "Refund" }]);
  callTools(await app.provider.next(), "refund");
  await expectCalls(chat, "ask suspended > refund waiting");
});

test("a cancelled background call says so, also on an older page and behind a rewind", async () => {
  const chat = await app.open();
  const id = await startErrand(chat);
  await expectCalls(chat, "errand suspended");
  await echo(chat, "A");
  await chat.cancel({ call: id });
  await expectCalls(chat, "errand cancelled");

  await chat.regenerate({ content: "B" });
  say(await app.provider.next(), "C");
  await until(chat).toMatchObject({ status: "idle", texts: expect.arrayContaining(["C"]) });
  await expectCalls(chat, "errand cancelled");
  const older = await (
    await fetch(`${app.worker.url}/chat/${chat.id}?before=${chat.getSnapshot().messages[3].seq}`)
  ).json();
  expect(older.outcomes).toMatchObject([{ code: "cancelled", toolCall: { id } }]);
});

test("a background call that ends while an approval waits has its result at once", async () => {
  const chat = await app.open();
  const id = await startErrand(chat);
  await chat.send("Refund");
  callTools(await app.provider.next(), "refund");
  await until(chat).toMatchObject({ status: "waiting" });
  await report(chat, id, { result: 42 });
  await expectCalls(chat, "errand done", "refund waiting");
  expect(callOf(chat.getSnapshot(), id)).toMatchObject({ result: 42, background: true });
});

test("the ending of a withdrawn schedule has the message, and that of one which started does not", async () => {
  const chat = await app.open();
  await chat.withdraw((await chat.send({ content: "Later", at: Date.now() + 60_000 })).turn);
  await chat.send({ content: "Soon", at: Date.now() + 50 });
  await app.provider.next();
  await until(chat).toMatchObject({ texts: ["Soon"] });
  await chat.stop();
  await until(chat).toMatchObject({ status: "idle", queued: [] });
  expect(chat.getSnapshot().endings.map(({ withdrawn }) => withdrawn?.content)).toEqual(["Later", undefined]);
  await app.expectSameAsLoaded(chat);
});
