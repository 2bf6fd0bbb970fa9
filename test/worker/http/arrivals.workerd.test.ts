// What is not taken in gets an error status through every protocol, and leaves nothing behind.
import { expect, test } from "vitest";
import { ADMIN, as, expectRefusal, textsOf, useServer } from "./support.ts";

const server = useServer();

const PROTOCOLS = {
  native: (id, text) => [`/main/chat/${id}`, { id: "m", content: text }],
  steering: (id, text) => [`/main/chat/${id}/events`, { type: "UserMessage", id: "m", content: text }],
  "ai-sdk": (id, text) => [
    "/main/ai-sdk",
    { id, messages: [{ id: "m", role: "user", parts: [{ type: "text", text }] }] },
  ],
  "ag-ui": (id, content) => [
    "/main/ag-ui",
    { threadId: id, runId: "r", messages: [{ id: "m", role: "user", content }] },
  ],
};

test.each(Object.keys(PROTOCOLS))("%s: a message whose hook throws gets 500, and its id stays free", async (name) => {
  const chat = server.chat();
  const send = (text: string) => {
    const [path, body] = PROTOCOLS[name](chat.id, text);
    return server.send("POST", path, as(ADMIN), body);
  };
  await expectRefusal(send("throw"), 500, "The server's log has the cause");
  expect(await chat.log()).toEqual([]);
  await (await send("Hello")).text();
  await expect.poll(async () => textsOf(await chat.state()), { timeout: 30_000 }).toEqual(["Hello", "Re: Hello"]);
});

test("an import with 201 inline pictures works, and leaves room for uploads", async () => {
  const chat = server.chat();
  const attachments = [{ mediaType: "image/gif", url: "data:image/gif;base64,R0lGODlhAQABAAAAACw=" }];
  const messages = Array.from({ length: 201 }, () => ({ role: "user", content: "Look", attachments }));
  expect((await chat.json("POST", "/messages", { messages })).ids).toHaveLength(201);
  expect((await chat.request("POST", "/files?name=a.json", { a: 1 })).ok).toBe(true);
});

test("a fork with no id gets one that starts with its source's", async () => {
  const chat = server.chat({ id: `hr-${crypto.randomUUID()}` });
  await chat.ask("Hello");
  const { id } = await chat.json("POST", "/fork", {});
  expect(id.startsWith(chat.id)).toBe(true);
  expect(textsOf(await server.chat({ id }).state())).toEqual(["Hello", "Re: Hello"]);
});
