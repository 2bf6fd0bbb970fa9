// What an admin reads of requests that stored no reply, and what the state says of pruning.
import { fallbackModel, ModelError } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { words } from "./refusing-provider.ts";
import { converse, gate } from "./support.ts";

const requestsAt = (chat, ...types) =>
  Promise.all(chat.log().flatMap(({ seq, desc }) => (types.includes(desc.type) ? chat.readRequest(seq) : [])));
const noKey = () => new ModelError("provider_auth", "No key.");

test("each failed request is what its model was sent, with a pruning that was never stored", async () => {
  const first = scriptedModel(["Noted", noKey()], { name: "first", contextWindow: 4_000 });
  const second = scriptedModel([noKey()], { name: "second", contextWindow: 4_000 });
  const { chat } = converse([], { model: fallbackModel([first, second]) });
  await chat.userMessage(words(2_000));
  await chat.userMessage(words(1_800));
  expect(second.requests[0].messages).toHaveLength(1);
  expect((await chat.state()).prunings).toBeUndefined();
  expect(await requestsAt(chat, "StepRetried", "Failed")).toMatchObject([
    { model: "first", messages: first.requests[1].messages, exact: true, changed: { kind: "pruning" } },
    { model: "second", messages: second.requests[0].messages, exact: true },
  ]);
});

test("a request that a hook edited or a stop cut off is not called exact, and a completed turn's end is no request", async () => {
  const held = gate();
  const { chat } = converse((_, { index }) => (index === 0 ? noKey() : index === 1 ? held.pass() : "Hi"), {
    install: (agent) => agent.onBeforeModelInvocation(() => ({ messages: [{ role: "user", content: "Edited" }] })),
  });
  await chat.userMessage("One");
  const stopped = chat.userMessage("Two");
  await held.reached;
  await chat.cancel();
  await stopped;
  expect(await requestsAt(chat, "Failed", "PostConversation")).toMatchObject([{ exact: false }, { exact: false }]);
  await chat.userMessage("Three");
  const { seq } = chat.log().findLast(({ desc }) => desc.type === "PostConversation");
  await expect(chat.readRequest(seq)).rejects.toMatchObject({ status: 404 });
});

test("a summary shows the earlier summary and the messages that it was given, and the state says where they left", async () => {
  const summarize = vi.fn((_) => "They talked.");
  const { chat } = converse([], { model: scriptedModel(() => "Noted", { contextWindow: 4_000 }), summarize });
  for (const name of ["one", "two", "three"]) await chat.userMessage(`${name} ${words(2_000)}`);
  const [first, second] = summarize.mock.calls.map(([{ messages }]) => messages);
  expect((await requestsAt(chat, "SummaryAttempted")).map(({ messages }) => messages)).toEqual([
    first,
    [{ role: "user", content: expect.stringContaining("They talked.") }, ...second],
  ]);
  expect((await chat.state()).prunings).toMatchObject(Array(2).fill({ beforeSeq: expect.any(Number) }));
  await chat.regenerate({ content: "Short" });
  expect((await chat.state()).prunings).toHaveLength(1);
});
