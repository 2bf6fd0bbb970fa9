import { expect, test } from "vitest";
import { applyEvent, EMPTY_VIEW } from "../../src/client/view.ts";
import { converse, gate } from "../agent/support.ts";

test("a failure during another turn is over when that turn completes, as it is after a reload", async () => {
  const slow = gate();
  const { chat } = converse([() => slow.pass().then(() => "ok")], {
    install: (agent) =>
      agent.onUserMessage(({ message }) => (message.content === "bad" ? Promise.reject(new Error("No")) : undefined)),
  });
  const folded = async () => (await chat.readEvents()).events.reduce(applyEvent, EMPTY_VIEW).failure;
  const running = chat.userMessage("good");
  await chat.userMessage("bad");
  expect(await folded()).toMatchObject({ code: "internal" });
  slow.open();
  await running;
  expect([await folded(), (await chat.state()).error]).toEqual([undefined, undefined]);
});
