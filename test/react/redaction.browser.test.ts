import { createId } from "turnlog/client";
import { test } from "vitest";
import { eventually } from "../app/playground/page.ts";
import { useSite } from "./site.ts";

const site = useSite("test/client/worker.ts", "test/react/probe.tsx");

test("a redaction of an early message shows in `useChat` and in `useConversation`, in every tab", async () => {
  const id = createId();
  const tabs = [await site.open({ id }), await site.open({ id })];
  for (const tab of tabs) await tab.waitForFunction("window.chat?.loaded");
  for (const word of ["a", "b", "c"]) await tabs[0].evaluate(`chat.sendMessage({ text: "echo ${word}" })`);
  await tabs[1].waitForFunction("chat.messages.length === 6");
  await tabs[0].evaluate("chat.conversation.redact({ messageId: chat.messages[0].id })");
  const texts = ["[redacted]", "a", "echo b", "b", "echo c", "c"];
  for (const tab of tabs) {
    const read =
      "[chat.messages.flatMap((m) => m.parts.flatMap((p) => p.text ?? [])), native.messages.map((m) => m.content)]";
    await eventually(() => tab.evaluate(read)).toEqual([texts, texts]);
  }
});
