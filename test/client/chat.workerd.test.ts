import { createId } from "turnlog/client";
import { expect, onTestFinished, test, vi } from "vitest";
import { say } from "./manual-provider.ts";
import { echo, PATIENT, textsOf, until, useWorker } from "./setup.ts";

const app = useWorker();

test("a reply streams into the view, and its message replaces it", async () => {
  const chat = await app.open();
  const { turn } = await chat.send("Hello");
  const reply = await app.provider.next();
  reply.reasoning("Greet.");
  reply.text("Hi ");
  await until(chat).toMatchObject({ status: "running", turn, reply: { content: "Hi ", reasoning: "Greet." } });
  const before = chat.getSnapshot();

  reply.text("there");
  await until(chat).toMatchObject({ reply: { content: "Hi there" } });
  expect(before.reply.content).toBe("Hi ");
  for (const part of ["messages", "queued", "stores", "pendingCalls"])
    expect(chat.getSnapshot()[part]).toBe(before[part]);
  expect(chat.getSnapshot()).toBe(chat.getSnapshot());

  reply.finish();
  await until(chat).toMatchObject({ status: "idle", reply: undefined, texts: ["Hello", "Hi there"] });
  expect(chat.getSnapshot().messages[1].id).toBe(before.reply.id);
  await app.expectSameAsLoaded(chat);
});

test("a tool's call, progress and public store reach the view, and a private store does not", async () => {
  const chat = await app.open();
  const progress = [];
  onTestFinished(chat.onEvent(({ desc }) => desc.type === "ToolProgress" && progress.push(desc.data)));
  await chat.send("Count");
  const reply = await app.provider.next();
  reply.toolCall("count", "{");
  reply.raw(`data: {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"}"}}]}}]}\n\n`);
  await until(chat).toMatchObject({ reply: { toolCalls: [{ name: "count", arguments: "{}" }] } });
  reply.finish();
  say(await app.provider.next(), "Done");
  await until(chat).toMatchObject({ status: "idle", texts: ["Count", "", "counted", "Done"] });
  expect(progress).toEqual([{ percent: 50 }]);
  expect(chat.getSnapshot().stores).toEqual({ shown: 1 });
  await app.expectSameAsLoaded(chat);
});

test("withdrawing a queued message leaves the reply alone, and a cancel keeps its text", async () => {
  const chat = await app.open();
  await chat.send("First");
  (await app.provider.next()).text("So far");
  const { turn } = await chat.send("Second");
  await until(chat).toMatchObject({ reply: { content: "So far" }, queued: [{ id: turn, content: "Second" }] });

  expect(await chat.cancel({ turn })).toEqual({ cancelled: [turn] });
  await until(chat).toMatchObject({ queued: [] });
  expect(chat.getSnapshot()).toMatchObject({ status: "running", reply: { content: "So far" } });
  await chat.cancel();
  await until(chat).toMatchObject({ status: "idle", reply: undefined, texts: ["First", "So far"] });
});

test("a scheduled message waits in the queue of an idle conversation", async () => {
  const chat = await app.open();
  await chat.send({ content: "Later", at: Date.now() + 3_600_000 });
  await until(chat).toMatchObject({ status: "idle", queued: [{ content: "Later" }] });
  await app.expectSameAsLoaded(chat);
});

test("a steering message joins the running turn", async () => {
  const chat = await app.open();
  const { turn } = await chat.send("Plan");
  const reply = await app.provider.next();
  await chat.steer("echo Shorter");
  say(reply, "Long");
  await until(chat).toMatchObject({ status: "idle", texts: ["Plan", "Long", "echo Shorter", "Shorter"] });
  expect(chat.getSnapshot().messages[2]).toMatchObject({ turn, steered: true });
});

test("answerAll answers every call with one request", async () => {
  const chat = await app.open();
  await chat.send("Refund");
  const reply = await app.provider.next();
  reply.toolCall("refund");
  reply.toolCall("locate");
  reply.finish();
  await until(chat).toMatchObject({ status: "waiting" });
  const [refund, locate] = chat.getSnapshot().pendingCalls;
  await chat.answerAll({ [refund.id]: { approved: true }, [locate.id]: { result: "Oslo" } });
  say(await app.provider.next(), "Done");
  await until(chat).toMatchObject({ status: "idle", texts: ["Refund", "", "refunded", "Oslo", "Done"] });
});

test("calls wait until the last is answered", async () => {
  const chat = await app.open();
  await chat.send("Refund");
  const reply = await app.provider.next();
  reply.toolCall("refund");
  reply.toolCall("locate");
  reply.finish();
  await until(chat).toMatchObject({ status: "waiting", pendingCalls: [{ kind: "approval" }, { kind: "dynamic" }] });
  const [refund, locate] = chat.getSnapshot().pendingCalls;

  expect(await chat.answer(refund.id, { approved: true })).toMatchObject({ pendingCalls: [{ id: locate.id }] });
  await until(chat).toMatchObject({ status: "waiting", pendingCalls: [{ id: locate.id }] });
  await app.expectSameAsLoaded(chat);
  await chat.answer(locate.id, { result: "Lisbon" });
  say(await app.provider.next(), "Done");
  await until(chat).toMatchObject({ status: "idle", texts: ["Refund", "", "refunded", "Lisbon", "Done"] });
});

test("a failed turn shows its error until a regenerate succeeds", async () => {
  const chat = await app.open();
  await chat.send("Hello");
  (await app.provider.next()).fail(401);
  await until(chat).toMatchObject({ status: "idle", failure: { code: "provider_auth" } });
  await app.expectSameAsLoaded(chat);
  await chat.regenerate();
  say(await app.provider.next(), "Hi");
  await until(chat).toMatchObject({ status: "idle", failure: undefined, texts: ["Hello", "Hi"] });
});

test("older pages load once each, and leave out what an edit before them has hidden", async () => {
  const writer = await app.open();
  await echo(writer, ...Array.from({ length: 30 }, (_, n) => `${n}`));
  const all = textsOf(writer);
  const chat = await app.open({}, writer.id);
  expect(textsOf(chat)).toEqual(all.slice(-50));
  await Promise.all([chat.loadOlder(2), chat.loadOlder(2)]);
  expect(textsOf(chat)).toEqual(all.slice(-52));

  await writer.regenerate({ messageId: writer.getSnapshot().messages[2].id, content: "echo edited" });
  await until(chat).toMatchObject({ status: "idle", texts: ["echo edited", "edited"] });
  await chat.loadOlder();
  expect(textsOf(chat)).toEqual(["echo 0", "0", "echo edited", "edited"]);
  expect(chat.getSnapshot().before).toBeUndefined();
});

test("a listener gets each stored event once, though another listener throws", async () => {
  const logged = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => logged.mockRestore());
  const chat = await app.open();
  const heard = [];
  onTestFinished(chat.onEvent(() => JSON.parse("{")));
  onTestFinished(chat.onEvent((event) => heard.push(event)));
  await echo(chat, "one");
  expect(heard.filter(({ seq }) => seq)).toEqual((await chat.readEvents()).events);
  expect(logged).toHaveBeenCalledTimes(heard.length);
});

test("conversations are listed, renamed and erased, whatever their ids hold", async () => {
  const options = { headers: { "X-User-Id": createId() } };
  const client = app.client(options);
  const chat = await app.open(options, "a/b?c#d é");
  await echo(chat, "one");
  expect(await client.list()).toMatchObject({ conversations: [{ id: chat.id, title: "echo one" }] });
  expect(await client.rename(chat.id, "Trip")).toMatchObject({ title: "Trip" });
  await client.erase(chat.id);
  await until(chat).toMatchObject({ loaded: true, connection: "open", texts: [], seq: 0 });
  await expect.poll(client.list, PATIENT).toEqual({ conversations: [] });
});

test("bad input is refused with the reason", async () => {
  const client = app.client();
  await expect(client.chat().send(" ")).rejects.toMatchObject({
    name: "ClientError",
    status: 400,
    message: expect.stringContaining("blank"),
  });
  for (const id of ["", ".", ".."]) await expect(client.erase(id)).rejects.toThrow("cannot be an id");
});

test("an upload is sent as it stands, and read back from the view", async () => {
  const chat = await app.open();
  const file = await chat.upload(new File(["a,b"], "list 語.csv"));
  expect(file).toMatchObject({ name: "list 語.csv", mediaType: "text/csv", size: 3 });
  await chat.send({ content: "Look", attachments: [file] });
  say(await app.provider.next(), "Seen");
  await until(chat).toMatchObject({ status: "idle", texts: ["Look", "Seen"] });
  expect(await (await chat.readFile(chat.getSnapshot().messages[0].attachments[0])).text()).toBe("a,b");
  await expect(chat.readFile({ url: "/chat/other/files/none" })).rejects.toMatchObject({ code: "not_found" });
  await expect(chat.upload(new Blob(["x"]), { signal: AbortSignal.abort() })).rejects.toThrow("abort");
});
