import { ModelError, summarizeWith } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test } from "vitest";
import { converse } from "./support.ts";

const MAX_WINDOW_CHARS = 20_000;

/** A conversation whose window fills memory before it fills the context. A summary names the messages that it covers. */
function summarizing() {
  const names = ({ messages }) => [...new Set(JSON.stringify(messages).match(/#\d+#/g))];
  const world = { isDown: false, sent: 0, sizes: [] };
  const writer = scriptedModel((request) => names(request).join(""));
  const model = scriptedModel(() => (world.isDown ? new ModelError("provider_auth", "No key.") : "Fine."));
  const { chat } = converse([], {
    model,
    summarize: summarizeWith(writer),
    limits: { maxWindowChars: MAX_WINDOW_CHARS },
    install: (agent) =>
      agent.onUserMessage(({ context }) => void world.sizes.push(JSON.stringify(context.messages).length)),
  });
  const say = (words) => chat.userMessage(`#${world.sent++}# ${"word ".repeat(words)}`);
  return { chat, world, writer, say, forgotten: () => world.sent - names(model.requests.at(-1)).length };
}

test.each([1, 4])("%i summaries of failed turns over maxWindowChars are kept, and paid for once", async (count) => {
  const { chat, world, writer, say, forgotten } = summarizing();
  await say(600);
  world.isDown = true;
  while (writer.requests.length < count) expect((await say(600)).reason).toBe("failed");
  chat.restart();
  world.isDown = false;
  expect((await say(5)).reason).toBe("completed");
  expect([writer.requests.length, forgotten()]).toEqual([count, 0]);
  expect(Math.max(...world.sizes)).toBeLessThan(MAX_WINDOW_CHARS);
});
