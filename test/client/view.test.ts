import { expect, test } from "vitest";
import { applyEvents } from "../../src/client/fold.ts";
import { EMPTY_VIEW } from "../../src/client/view.ts";
import { converse, gate } from "../agent/support.ts";

test("a failure during another turn is over when that turn completes, as it is after a reload", async () => {
  const slow = gate();
  const { chat } = converse([() => slow.pass().then(() => "ok")], {
    install: (agent) =>
      agent.onUserMessage(({ message }) => (message.content === "bad" ? Promise.reject(new Error("No")) : undefined)),
  });
  const folded = async () => applyEvents(EMPTY_VIEW, (await chat.readEvents()).events).failure;
  const running = chat.userMessage("good");
  await chat.userMessage("bad");
  expect(await folded()).toMatchObject({ code: "internal" });
  slow.open();
  await running;
  expect([await folded(), (await chat.state()).error]).toEqual([undefined, undefined]);
});

test("a provider's result that comes after a pause joins its call", () => {
  const call = { id: "a", name: "web_search", arguments: "{}" };
  const events = [call, { ...call, arguments: "", result: 1 }].map((entry, at) => ({
    seq: at + 1,
    id: `${at}`,
    created: 0,
    desc: { type: "AssistantMessage", content: "", toolCalls: [], finishReason: "stop", providerCalls: [entry] },
  }));
  const { messages } = applyEvents(EMPTY_VIEW, events);
  expect(messages.map(({ providerCalls }) => providerCalls)).toEqual([[{ ...call, result: 1 }], []]);
});

test("a view that has been given out stays as it is, and deltas copy none of its lists", () => {
  const message = (seq) => ({ seq, id: `${seq}`, created: 0, desc: { type: "UserMessage", content: `${seq}` } });
  const first = applyEvents(EMPTY_VIEW, [message(1)]);
  const second = applyEvents(first, [message(2), message(3)]);
  expect([EMPTY_VIEW, first, second].map(({ messages }) => messages.length)).toEqual([0, 1, 3]);

  const third = applyEvents(second, [
    { id: "reply", created: 0, desc: { type: "AssistantMessageDelta", content: "Hi" } },
    { id: "live", created: 0, desc: { type: "ToolProgress", toolCallId: "call", data: 1 } },
  ]);
  expect(Object.keys(third).filter((key) => third[key] !== second[key])).toEqual(["progress", "reply"]);
});
