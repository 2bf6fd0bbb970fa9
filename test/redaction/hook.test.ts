import { Agent } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";

function open(install) {
  const chat = testConversation(() => new Agent({ model: scriptedModel(() => "Noted.") }).use(install));
  onTestFinished(() => chat.close());
  return chat;
}

test("onRedact runs after each redaction that found something, and reads the redacted history", async () => {
  const seen = [];
  const chat = open((agent) => agent.onRedact(({ context }) => seen.push(context.messages[0].content)));
  await chat.userMessage({ id: "m1", content: "My PIN is 9876" });
  await chat.redact({ text: "1111" });
  await chat.redact({ text: "9876" });
  await vi.waitUntil(() => seen.length > 0);
  chat.restart();
  await chat.redact({ messageId: "m1" });
  await vi.waitFor(() => expect(seen).toEqual(["My PIN is [redacted]", "[redacted]"]));
});

test("onRedact runs again after it has failed, also across a restart", async () => {
  const hook = vi.fn().mockRejectedValueOnce(new Error("The database is down."));
  const chat = open((agent) => agent.onRedact(hook));
  await chat.userMessage("My PIN is 9876");
  await chat.redact({ text: "9876" });
  await vi.waitFor(() => expect(hook).toHaveBeenCalledOnce());
  chat.restart();
  await chat.advanceTime(3_600_000);
  expect(hook).toHaveBeenCalledTimes(2);
});

test("onRedact waits for an onTurnEnd that has read the old text", async () => {
  const copies = [];
  const slow = Promise.withResolvers();
  const started = Promise.withResolvers();
  const chat = open((agent) => {
    agent.onTurnEnd(async ({ context }) => {
      const { content } = context.turn.message;
      started.resolve();
      await slow.promise;
      copies.push(content);
    });
    agent.onRedact(() => copies.push("cleared"));
  });
  await chat.send("My PIN is 9876");
  await started.promise;
  await chat.redact({ text: "9876" });
  slow.resolve();
  await vi.waitFor(() => expect(copies).toEqual(["My PIN is 9876", "cleared"]));
});
