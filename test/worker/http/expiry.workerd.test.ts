import { once } from "node:events";
import { get } from "node:http";
import { createClient } from "turnlog/client";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { chatAt, sseOf } from "../../support/http.ts";
import { longTest } from "../../support/long.ts";
import { startWorker } from "../../support/workerd.ts";
import { eventually, expectRefusal, JSON_TYPE } from "./support.ts";
import { secretToken } from "./tokens.ts";

let worker: Awaited<ReturnType<typeof startWorker>>;
beforeAll(async () => {
  worker = await startWorker({
    entry: "test/worker/http/expiry-worker.ts",
    objects: { CONVERSATION: "Conversation", INDEX: "ConversationIndex" },
  });
});
afterAll(() => worker.close());

const custom = (fields = {}) => ({ "Test-User": JSON.stringify({ id: "team", admin: true, ...fields }) });
const lasting = (id?: string) => chatAt(worker.url, custom(), id);

function shortToken() {
  const exp = Math.ceil(Date.now() / 1_000) + 3;
  return { expiresAt: exp * 1_000, headers: { Authorization: `Bearer ${secretToken({ exp })}` } };
}

const send = (path: string, headers: object, body?: object) =>
  fetch(worker.url + path, {
    method: body ? "POST" : "GET",
    headers: { ...JSON_TYPE, ...headers },
    body: JSON.stringify(body),
  });

/** How each kind of stream is opened, whether it starts the turn itself, and how it ends when it is cut. */
const STREAMS = [
  ["a turn", (id, content) => [`/chat/${id}`, { content }], "ends"],
  ["a follower", (id) => [`/chat/${id}/events`], "ends"],
  ["a turn's follower", (id) => [`/chat/${id}/events?turn=m`], "ends"],
  [
    "useChat",
    (id, text) => ["/ai-sdk", { id, messages: [{ id: "m", role: "user", parts: [{ type: "text", text }] }] }],
    "breaks",
  ],
  ["useChat's resumption", (id) => [`/ai-sdk/${id}/stream`], "breaks"],
  [
    "AG-UI",
    (threadId, content) => ["/ag-ui", { threadId, runId: "r", messages: [{ id: "m", role: "user", content }] }],
    "breaks",
  ],
];

test.concurrent.for(["write", "sleep"].flatMap((content) => STREAMS.map((stream) => [content, ...stream])))(
  "while the model is told to %s, the stream of %s ends at the token's exp, and the turn goes on",
  async ([content, _, open, ending], { expect }) => {
    const chat = lasting();
    const [path, body] = open(chat.id, content);
    if (!body) await chat.post({ id: "m", content });
    const { expiresAt, headers } = shortToken();
    const response = await send(path, headers, body);
    const how = await response.text().then(
      () => "ends",
      () => "breaks",
    );
    // A request for a turn that is already asleep gets no headers until there is news.
    if (response.status === 401) expect([content, body]).toEqual(["sleep", undefined]);
    else expect([response.status, how]).toEqual([200, ending]);
    expect(Date.now()).toBeGreaterThanOrEqual(expiresAt - 50);
    expect((await chat.state()).status).toBe("running");
    await eventually(async () => expect(await (await send(`/sockets/${chat.id}`, {})).json()).toBe(0));
    await chat.cancel();
  },
);

test.concurrent.for(["write", "sleep"])(
  "a wait for the result of %s gets 401 at exp, and can be sent again",
  async (content) => {
    const message = { id: "m", content };
    const response = await send("/chat", { ...shortToken().headers, Accept: "application/json" }, message);
    const id = response.headers.get("Location").split("/").at(-1);
    await expectRefusal(response, 401, "same `id`");
    await lasting(id).cancel();
    const again = chatAt(worker.url, { Authorization: `Bearer ${secretToken()}` }, id);
    expect(await again.ask(message)).toMatchObject({ turn: "m", reason: "cancelled" });
  },
);

test("a custom auth's expiresAt ends a stream, is checked, and is not stored", async () => {
  const chat = lasting();
  await chatAt(worker.url, custom({ expiresAt: Date.now() + 1e12 }), chat.id).ask("Hello");
  const stream = sseOf(await send(`/chat/${chat.id}/events`, custom({ expiresAt: Date.now() + 2_000 })));
  expect((await stream.all()).at(-1).desc.type).toBe("PostConversation");
  expect(JSON.stringify(await chat.log())).not.toContain("expiresAt");
  await expectRefusal(send(`/chat/${chat.id}`, custom({ expiresAt: Date.now() / 1_000 + 60 })), 401, "expiresAt");
  await expectRefusal(send(`/chat/${chat.id}`, custom({ expiresAt: "tomorrow" })), 500, "expiresAt");
});

longTest("an export that is read too slowly breaks off at the expiry, and says so", async () => {
  const chat = chatAt(worker.url, custom({ id: "exporter" }));
  for (let part = 0; part < 8; part++)
    await chat.json("POST", "/messages", { messages: [{ role: "user", content: `part${part} ${"x".repeat(5e6)}` }] });
  for (const path of [`/chat/${chat.id}/export`, "/export"]) {
    const expiresAt = Date.now() + 2_000;
    const [response] = await once(
      get(worker.url + path, { headers: custom({ id: "exporter", expiresAt }) }),
      "response",
    );
    await eventually(() => expect(Date.now()).toBeGreaterThan(expiresAt + 200));
    let text = "";
    response.on("data", (piece) => (text += piece));
    await new Promise((resolve) => response.on("error", () => {}).on("close", resolve));
    expect([response.complete, text.includes("part7"), text.split("\n").at(-2).slice(0, 6)]).toEqual([
      false,
      false,
      "ERROR:",
    ]);
  }
});

test("our client resumes with its new token, and misses nothing", async () => {
  const tokens = [shortToken()];
  const headers = () => {
    if (Date.now() >= tokens.at(-1).expiresAt - 100) tokens.push(shortToken());
    return tokens.at(-1).headers;
  };
  const chat = createClient({ url: worker.url, headers, retryMs: 10 }).chat();
  onTestFinished(chat.subscribe(() => {}));
  await chat.send("Before");
  await eventually(() => expect(tokens.length).toBeGreaterThan(1));
  await lasting(chat.id).ask("After");
  await eventually(() =>
    expect(chat.getSnapshot().messages.map(({ content }) => content)).toEqual(["Before", "Done.", "After", "Done."]),
  );
});
