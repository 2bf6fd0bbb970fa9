// Crowds with photos of 3 MB, on a workerd that dies past a heap of 128 MB.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { DefaultChatTransport, readUIMessageStream } from "ai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { apiToken, Workerd } from "../../../bench/workerd.ts";
import { chatAt } from "../../support/http.ts";
import { bundle } from "../../support/workerd.ts";
import { eventually, JSON_TYPE } from "./support.ts";

const photo = randomBytes(3e6);
const url = `data:image/jpeg;base64,${photo.toString("base64")}`;
const message = { content: "Look", attachments: [{ mediaType: "image/jpeg", url }] };
const headers = { authorization: `Bearer ${apiToken}` };
const SEEN = `data: ${JSON.stringify({ choices: [{ delta: { content: "Seen." }, finish_reason: "stop" }] })}\n\ndata: [DONE]\n\n`;

/** It keeps nothing of a request, and answers once `replies` resolves. */
let [replies, asked] = [Promise.resolve(), 0];
const provider = createServer(async (request, response) => {
  await once(request.resume(), "end");
  asked++;
  await replies;
  response.writeHead(200, { "content-type": "text/event-stream" }).end(SEEN);
});
const workerd = new Workerd();
beforeAll(async () => {
  await once(provider.listen(0, "127.0.0.1"), "listening");
  const code = await bundle("test/worker/http/photos-worker.ts");
  await workerd.start({ code: code.replace("PROVIDER_PORT", provider.address().port), hasObject: true, heapMb: 128 });
});
afterAll(() => {
  workerd.stop();
  provider.close();
});

const times = <T>(count: number, work: (index: number) => T) =>
  Promise.all(Array.from({ length: count }, (_, n) => work(n)));
const as = (user: unknown) => ({ ...headers, "x-user-id": `user-${user}` });
const post = (path: string, body: unknown) =>
  fetch(workerd.url + path, { method: "POST", headers: { ...as(0), ...JSON_TYPE }, body: JSON.stringify(body) });

test.each(["data: URLs", "uploads"])("20 users each send five at once, as %s", { timeout: 180_000 }, async (how) => {
  const contents = await times(20, (user) => {
    const chat = chatAt(workerd.url, as(user));
    return times(5, async () => {
      if (how !== "uploads") return (await chat.ask(message)).content;
      const init = { method: "POST", headers: as(user), body: photo };
      const file = await (await fetch(`${workerd.url}/chat/${chat.id}/files?name=a.jpg`, init)).json();
      return (await chat.ask({ content: "Look", attachments: [file] })).content;
    });
  });
  expect(contents.flat()).toEqual(Array(100).fill("Seen."));
});

test("one goes to 100 followers", async () => {
  const chat = chatAt(workerd.url, as(0));
  const followers = await times(100, () => chat.follow());
  await chat.ask(message);
  const seen = await times(100, async (n) => {
    const { desc } = await followers[n].until("UserMessage");
    await followers[n].hangUp();
    const response = await fetch(workerd.url + desc.attachments[0].url, { headers: as(0) });
    return photo.equals(Buffer.from(await response.arrayBuffer()));
  });
  expect(seen).toEqual(Array(100).fill(true));
});

test("200 requests wait for their replies and hold no body; then all are opened and erased", {
  timeout: 240_000,
}, async () => {
  const held = Promise.withResolvers<void>();
  [replies, asked] = [held.promise, 0];
  const id = (n: number) => `held-${n}`;
  const source = { type: "data", mimeType: "image/jpeg", value: url.split(",")[1] };
  const senders = [
    (id) => chatAt(workerd.url, as(0), id).request("POST", "", message, { accept: "application/json" }),
    (id) => post(`/chat/${id}`, message),
    (id) =>
      post("/ai-sdk", {
        id,
        messages: [{ id: "u", role: "user", parts: [{ type: "file", ...message.attachments[0] }] }],
      }),
    (threadId) =>
      post("/ag-ui", {
        threadId,
        runId: "r",
        messages: [{ id: "u", role: "user", content: [{ type: "image", source }] }],
      }),
  ];
  const texts = [];
  for (let n = 0; n < 200; n++) {
    texts.push(senders[n % 4](id(n)).then((response) => response.text()));
    await eventually(() => expect(asked).toBeGreaterThan(n - 4));
  }
  await eventually(() => expect(asked).toBe(200));
  held.resolve();
  expect((await Promise.all(texts)).filter((text) => !text.includes("Seen."))).toEqual([]);

  const opened = await times(100, async (n) => {
    let bytes = 0;
    for await (const chunk of (await fetch(`${workerd.url}/ai-sdk/${id(n)}`, { headers: as(0) })).body)
      bytes += chunk.length;
    return bytes > url.length;
  });
  expect(opened).toEqual(Array(100).fill(true));
  expect(await times(200, (n) => chatAt(workerd.url, as(0), id(n)).json("DELETE"))).toEqual(
    Array(200).fill({ erased: true }),
  );
});

test("stock useChat sends ten, gets them back, and edits the first", { timeout: 180_000 }, async () => {
  const transport = new DefaultChatTransport({ api: `${workerd.url}/ai-sdk`, headers: as(0) });
  const send = async (messages, messageId?: string) => {
    const stream = await transport.sendMessages({ chatId: "ten", trigger: "submit-message", messageId, messages });
    const reply = (await Array.fromAsync(readUIMessageStream({ stream }))).at(-1);
    expect(reply.parts.at(-1).text).toBe("Seen.");
    return [...messages, reply];
  };
  let messages = [];
  for (let n = 0; n < 10; n++)
    messages = await send([
      ...messages,
      { id: `u${n}`, role: "user", parts: [{ type: "file", ...message.attachments[0] }] },
    ]);
  const loaded = await (await fetch(`${workerd.url}/ai-sdk/ten`, { headers: as(0) })).json();
  expect(loaded.messages.map(({ parts }) => parts[0].url === url)).toEqual(messages.map(({ role }) => role === "user"));
  await send([{ ...messages[0], parts: [...messages[0].parts, { type: "text", text: "Edited" }] }], "u0");
});
