import { HttpAgent } from "@ag-ui/client";
import { expect, test } from "vitest";
import { approve, chatsOf, shows, tools } from "../protocols/chat.ts";
import { call, headers, say, until, useServer } from "../protocols/support.ts";
import { descsOf } from "../support/events.ts";

const server = useServer("test/search/worker.ts");
const { open, settles } = chatsOf(server);
const booking = call(["call_tool", { name: "book_train", arguments: { to: "Oslo" } }]);

test("the native API shows the real tool, whose approval outlives a restart", async () => {
  const chat = server.native(crypto.randomUUID());
  server.script(call(["find_tools", { query: "火车票" }]), booking, say("Done."));
  const { pendingCalls } = await chat.ask("Book");
  expect(pendingCalls).toMatchObject([{ name: "book_train", kind: "approval" }]);
  await server.restart();
  expect(await chat.json("POST", `/calls/${pendingCalls[0].id}`, { approved: true })).toMatchObject({
    content: "Done.",
  });
  const log = await chat.log();
  expect(descsOf(log, "PostToolCall")).toMatchObject([
    { result: { tools: [{ name: "book_train" }] } },
    { toolCall: { name: "book_train" }, result: "Booked to Oslo" },
  ]);
  const [first, second, third] = server.requests().map(({ body }) => body);
  expect(third.tools).toEqual(first.tools);
  expect(third.messages.slice(0, second.messages.length)).toEqual(second.messages);
  expect(third.messages.at(-2).tool_calls[0].function.name).toBe("call_tool");
});

test("useChat shows the real tool while its arguments stream, and approves it", async () => {
  const chat = open();
  const held = server.hold();
  void chat.sendMessage({ text: "Book" });
  const reply = await held;
  const write = (piece: object) =>
    reply.raw(
      `data: ${JSON.stringify({ choices: [{ index: 0, delta: { tool_calls: [{ index: 0, ...piece }] } }] })}\n\n`,
    );
  write({ id: "a", function: { name: "call_tool", arguments: '{"name":"book_' } });
  write({ function: { arguments: 'train","arguments":{"to":"Os' } });
  await until(() => expect(tools(chat)).toMatchObject([{ type: "tool-book_train", input: { to: "Os" } }]));
  write({ function: { arguments: 'lo"}}' } });
  reply.finish({ reason: "tool_calls" });
  await shows(chat, "tool-book_train approval-requested");
  await until(() => expect(chat.status).toBe("ready"));
  server.script(say("Done."));
  await approve(chat);
  await settles(chat, "tool-book_train output-available", "Done.");
});

test("AG-UI shows the real tool, and approves it", async () => {
  const agent = new HttpAgent({ url: server.url("/ag-ui"), headers, threadId: crypto.randomUUID() });
  server.script(booking, say("Done."));
  agent.addMessage({ id: "m1", role: "user", content: "Book" });
  await agent.runAgent();
  const [interrupt] = agent.pendingInterrupts;
  expect(interrupt.metadata).toMatchObject({ name: "book_train" });
  await agent.runAgent({ resume: [{ interruptId: interrupt.id, status: "resolved", payload: { approved: true } }] });
  expect(agent.messages.slice(1)).toMatchObject([
    { toolCalls: [{ function: { name: "book_train", arguments: '{"to":"Oslo"}' } }] },
    { content: "Booked to Oslo" },
    { content: "Done." },
  ]);
});
