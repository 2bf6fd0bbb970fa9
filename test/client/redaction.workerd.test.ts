import { expect, test } from "vitest";
import { say } from "./manual-provider.ts";
import { echo, PATIENT, until, useWorker } from "./setup.ts";

const app = useWorker();

test("every view loads again after a redaction, and its listeners miss no event", async () => {
  const chat = await app.open();
  const other = await app.open({}, chat.id);
  await echo(chat, "9876", "fine");
  await until(other).toMatchObject({ status: "idle", texts: { length: 4 } });
  const { seq: after, messages } = other.getSnapshot();
  const heard = [];
  other.onEvent(({ seq }) => seq > after && heard.push(seq));
  await chat.send("Go on");
  const reply = await app.provider.next();
  reply.text("It was 9876");
  await until(other).toMatchObject({ reply: { content: "It was 9876" } });

  expect(await chat.redact({ messageId: messages[0].id })).toEqual({ found: true });
  const again = await app.provider.next();
  again.text("It is ");
  for (const view of [chat, other])
    await until(view).toMatchObject({
      texts: ["[redacted]", "9876", "echo fine", "fine", "Go on"],
      reply: { content: "It is " },
      redactedSeq: expect.any(Number),
      connection: "open",
    });
  say(again, "gone");
  await until(other).toMatchObject({ status: "idle", texts: { 5: "It is gone", length: 6 } });
  const { events } = await chat.readEvents({ after });
  await expect.poll(() => heard, PATIENT).toEqual(events.map(({ seq }) => seq));
});
