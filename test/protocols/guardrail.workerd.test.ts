// An output guardrail holds text back past other parts of a reply, and frontends must still end with the stored reply.
import { HttpAgent } from "@ag-ui/client";
import { createClient } from "turnlog/client";
import { describe, expect, onTestFinished, test } from "vitest";
import type { ProviderReply } from "../support/provider.ts";
import { chatsOf } from "./chat.ts";
import { headers, say, until, useServer } from "./support.ts";

const server = useServer("test/protocols/guardrail-worker.ts");
const { open, settles } = chatsOf(server);

const CASES: [name: string, write: (reply: ProviderReply) => void, parts: string[]][] = [
  ["reasoning that ends in a held word", say("It is four.", "Add them up."), ["Add them up.", "It is four."]],
  ["reasoning that is held whole", say("It is four.", "Hm."), ["Hm.", "It is four."]],
  [
    "reasoning in mid-number",
    (reply) => {
      reply.text("Card 411111111111");
      reply.reasoning("Go on, then");
      reply.text("1111 works");
      reply.finish();
    },
    ["Go on, then", "Card # works"],
  ],
  [
    "a call after a held word",
    (reply) => {
      reply.text("Let me add.");
      reply.toolCall("add", { a: 2, b: 2 });
      reply.finish();
    },
    ["Let me add.", "tool-add output-available", "Done"],
  ],
  [
    "the token limit in mid-number",
    (reply) => {
      reply.text("Card 411111111111");
      reply.finish({ reason: "length" });
    },
    ["Card "],
  ],
];

describe.each(CASES)("after %s", (_, write, parts) => {
  const texts = parts.filter((part) => !part.startsWith("tool-"));

  test("useChat shows the stored reply", async () => {
    server.script(write, say("Done"));
    const chat = open();
    await chat.sendMessage({ text: "Go" });
    await settles(chat, ...parts);
  });

  test("AG-UI shows the stored reply", async () => {
    server.script(write, say("Done"));
    const agent = new HttpAgent({ url: server.url("/ag-ui"), threadId: crypto.randomUUID(), headers });
    agent.addMessage({ id: "go", role: "user", content: "Go" });
    await agent.runAgent();
    const said = agent.messages.filter(({ role }) => role === "assistant" || role === "reasoning");
    expect(said.map(({ content }) => content)).toEqual(texts);
  });
});

test("after a cancel in mid-number, the native client shows the stored reply", async () => {
  server.script((reply) => reply.text("Card 411111111111"));
  const chat = createClient({ url: server.url(), headers }).chat(crypto.randomUUID());
  const seen: string[] = [];
  onTestFinished(chat.subscribe(() => seen.push(JSON.stringify(chat.getSnapshot()))));
  await chat.send("Go");
  await until(() => expect(chat.getSnapshot().reply?.content).toBe("Card "));
  await chat.stop();
  await until(() => expect(chat.getSnapshot().messages.map(({ content }) => content)).toEqual(["Go", "Card "]));
  expect(JSON.stringify([seen, await server.native(chat.id).log()])).not.toContain("Card 4");
});
