import { expect, test } from "vitest";
import { converseOverHttp, simple } from "../agent/support.ts";
import { expectGone, holds } from "./support.ts";

const SECRET = "sk-live-4f9a";
const file = { mediaType: "text/plain", name: "keys.txt", data: `Key: ${SECRET}` };

test("a strict provider takes a history whose files are gone, a tool's and a queued message's too", async () => {
  const { chat, provider } = await converseOverHttp(
    ({ index }, reply) => {
      if (index === 0) reply.toolCall("make", {});
      else reply.text("Done");
      reply.finish();
    },
    { tools: [simple("make", (context) => context.attach(file).then(() => "Made"))] },
  );
  await chat.userMessage({
    content: "Go",
    attachments: [{ mediaType: "image/png", url: `https://x.test/?k=${SECRET}` }],
  });
  await chat.send({ id: "later", content: "", attachments: [await chat.upload(file)], at: Date.now() + 60_000 });
  expect(holds(provider.requests.at(-1).body, file.data)).toBe(true);

  await chat.redact({ text: SECRET });
  await chat.advanceTime(60_000);
  expect(await chat.result("later")).toMatchObject({ reason: "completed" });
  const { body } = provider.requests.at(-1);
  expectGone([body, chat.log()], SECRET);
  expect(JSON.stringify(body).match(/\[redacted\]/g)).toHaveLength(3);
});
