import { describe, expect, test } from "vitest";
import { descsOf, streamedText, typesOf } from "../../support/events.ts";
import { sseOf } from "../../support/http.ts";
import { ADMIN, as, callTools, eventually, expectRefusal, say, textsOf, useServer } from "./support.ts";

const server = useServer();
const ACCEPT_JSON = { accept: "application/json" };

/** For each reply form: its header, and how to get from the response to the turn's id and last text. */
const FORMS = {
  SSE: [
    {},
    async (response) => {
      const events = await sseOf(response).all();
      expect(events.at(-1).desc).toMatchObject({ type: "PostConversation", reason: "completed" });
      return [events.at(-1).turn, streamedText(events)];
    },
  ],
  JSON: [
    ACCEPT_JSON,
    async (response) => {
      const result = await response.json();
      expect(result).toMatchObject({ reason: "completed", pendingCalls: [], usage: { outputTokens: 1 } });
      return [result.turn, result.content];
    },
  ],
  "respond-async": [
    { prefer: "respond-async" },
    async (response, chat) => {
      expect(response.status).toBe(202);
      const { turn } = await response.json();
      const events = await (await chat.follow(`?turn=${turn}`)).all();
      return [turn, descsOf(events, "AssistantMessage").at(-1).content];
    },
  ],
};

/** For each route that runs a turn: what has to happen first, giving its path and body. */
const STARTERS = {
  message: async () => ["", { content: "Hi" }],
  step: async (chat) => {
    await Promise.all([chat.ask("Hi"), chat.model().then((reply) => say(reply, "One"))]);
    return ["/step", {}];
  },
  regenerate: async (chat) => ["/regenerate", (await STARTERS.step(chat))[1]],
  answer: async (chat) => {
    const [result] = await Promise.all([chat.ask("Hi"), chat.model().then((reply) => callTools(reply, "locate"))]);
    return [`/calls/${result.pendingCalls[0].id}`, { result: "here" }];
  },
};

describe.each(Object.keys(FORMS))("replying as %s", (form) => {
  const [headers, read] = FORMS[form];

  test.each(Object.keys(STARTERS))("the %s route runs one turn under the caller's id", async (route) => {
    const chat = server.scripted();
    const [path, body] = await STARTERS[route](chat);
    const before = chat.modelRequests().length;
    const send = () => chat.request("POST", path, { ...body, id: "mine" }, headers);
    const [response] = await Promise.all([send(), chat.model().then((reply) => say(reply, "Two"))]);
    expect(await read(response, chat)).toEqual(["mine", "Two"]);
    expect((await read(await send(), chat))[0]).toBe("mine");
    expect(chat.modelRequests()).toHaveLength(before + 1);
    await chat.log();
  });

  test("POST /chat names its new conversation in Location", async () => {
    const response = await server.send("POST", "/main/chat", { ...as(ADMIN), ...headers }, { content: "Hi" });
    await response.text();
    const location = response.headers.get("location");
    expect(location).toMatch(/^\/main\/chat\/[\da-f-]{36}$/);
    await eventually(async () =>
      expect(textsOf(await (await server.send("GET", location, as(ADMIN))).json())).toEqual(["Hi", "Re: Hi"]),
    );
  });
});

test("a turn with a tool streams its events in order, as frames that EventSource.onmessage gets", async () => {
  const chat = server.scripted();
  const response = await chat.request("POST", "", { content: "Go" });
  const raw = response.clone().text();
  callTools(await chat.model(), "fill");
  say(await chat.model(), "a\n\ndata: b\r\n");
  const events = await sseOf(response).all();
  expect(typesOf(events).filter((type) => type !== "ModelLoaded")).toEqual([
    ...["MessageQueued", "MessageUnqueued", "UserMessage", "PreConversation"],
    ...["TokenCounted", "ToolCallDelta", "AssistantMessage", "PreToolCall", "ToolProgress", "PostToolCall"],
    ...["StoreChanged", "TokenCounted", "AssistantMessageDelta", "AssistantMessage", "PostConversation"],
  ]);
  expect(streamedText(events)).toBe("a\n\ndata: b\r\n");
  expect(await raw).toMatch(/^(:\n\n|id: [\w.-]+\ndata: \{.*\}\n\n)+$/);
});

test("a client that hangs up in mid-reply finds the whole answer later, from one model call", async () => {
  const chat = server.scripted();
  const stream = await chat.stream({ content: "Count", id: "count" });
  const reply = await chat.model();
  for (const word of ["one ", "two ", "three "]) {
    reply.text(word);
    await stream.until("AssistantMessageDelta");
  }
  await stream.hangUp();
  say(reply, "four");
  await (await chat.follow("?turn=count")).all();
  expect(textsOf(await chat.state())).toEqual(["Count", "one two three four"]);
  expect(chat.modelRequests()).toMatchObject([{ aborted: false }]);
});

test("a failed turn is a 200 whose result says why", async () => {
  const chat = server.scripted();
  const result = chat.ask("Hi");
  (await chat.model()).fail(401);
  expect(await result).toMatchObject({ reason: "failed", error: { code: expect.any(String) } });
});

test("one message id runs one turn: at once, after its end and after a restart", async () => {
  const chat = server.chat();
  const message = { content: "Once", id: "once", meta: { a: 1, b: 2 } };
  const results = await Promise.all([chat.ask(message), chat.ask(message), chat.ask(message)]);
  results.push(await chat.ask({ ...message, meta: { b: 2, a: 1 } }));
  await server.worker.restart();
  results.push(await chat.ask(message));
  expect(results[0]).toMatchObject({ turn: "once", content: "Re: Once" });
  expect(results).toEqual(Array(5).fill(results[0]));
  await expectRefusal(chat.post({ ...message, content: "Twice" }), 409, "id");
  await expectRefusal(chat.request("POST", "/step", { id: "once" }), 409, "id");
  expect(chat.modelRequests()).toHaveLength(1);
});

test("messages have the same ids in the stream and in the history", async () => {
  const chat = server.chat();
  const streamed = [];
  for (let turn = 0; turn < 5; turn++) {
    const events = await (await chat.stream(`Message ${turn}`)).all();
    const of = (type) => events.find(({ desc }) => desc.type === type);
    expect(of("AssistantMessageDelta").id).toBe(of("AssistantMessage").id);
    streamed.push(of("UserMessage").desc.messageId, of("AssistantMessage").id);
    expect((await chat.state()).messages.map(({ id }) => id)).toEqual(streamed);
  }
  expect(chat.modelRequests()[4].body.messages).toHaveLength(10);
});

test("history pages backwards with no gap and no repeat, past a rewind", async () => {
  const chat = server.chat();
  for (const content of ["a", "b", "c"]) await chat.ask({ content, id: content });
  await chat.json("POST", "/regenerate", { messageId: "b", content: "B" });
  await chat.ask("d");
  for (const limit of [1, 2, 4, 6]) {
    const texts = [];
    for (let before = ""; before !== undefined; ) {
      const page = await chat.json("GET", `?limit=${limit}&before=${before}`);
      expect(page.messages.length).toBeLessThanOrEqual(limit);
      texts.unshift(...textsOf(page));
      before = page.before;
    }
    expect(texts).toEqual(["a", "Re: a", "B", "Re: B", "d", "Re: d"]);
  }
});

test("an edit goes through onUserMessage, and the model sees nothing that it replaced", async () => {
  const chat = server.chat();
  await chat.ask({ content: "first", id: "first" });
  await chat.ask("second");
  await chat.json("POST", "/regenerate", { messageId: "first", content: "pay 1234567812345678" });
  expect(textsOf(chat.modelRequests()[2].body).slice(1)).toEqual(["pay [card]"]);
  await expectRefusal(chat.request("POST", "/regenerate", { content: "forbidden" }), 422, "Not here.");
  await expectRefusal(chat.request("POST", "/regenerate", { messageId: "none" }), 404, "messageId");
  expect(textsOf(await chat.state())).toEqual(["pay [card]", "Re: pay [card]"]);
});

test("step and regenerate are refused while a turn runs, and where there is nothing to answer", async () => {
  const chat = server.scripted();
  await expectRefusal(chat.request("POST", "/regenerate"), 409, "no message");
  await chat.post("Hi");
  await expectRefusal(chat.request("POST", "/step"), 409, "running");
  await expectRefusal(chat.request("POST", "/regenerate"), 409, "running");
});

test("messages sent during a tool wait through a restart, and one can be withdrawn", async () => {
  const chat = server.scripted();
  await chat.post("first");
  callTools(await chat.model(), "look");
  await chat.tool();
  for (const id of ["second", "third"]) await chat.post({ content: id, id });
  expect((await chat.state()).queued.map(({ id }) => id)).toEqual(["second", "third"]);
  expect(await chat.cancel({ turn: "second" })).toEqual({ cancelled: ["second"] });

  await server.worker.restart();
  const third = await chat.follow("?turn=third");
  await chat.finishTool();
  say(await chat.model(), "Looked");
  say(await chat.model(), "Third");
  expect(typesOf(await third.all()).slice(0, 3)).toEqual(["MessageQueued", "MessageUnqueued", "UserMessage"]);
  expect(textsOf(await chat.state())).toEqual(["first", "", "done", "Looked", "third", "Third"]);
  expect(await chat.ask({ content: "second", id: "second" })).toMatchObject({ reason: "cancelled" });
  await chat.log();
});

describe("POST events", () => {
  test("a UserMessage joins the running turn between steps, once", async () => {
    const chat = server.scripted();
    const stream = await chat.stream({ content: "Go", id: "go" });
    callTools(await chat.model(), "work");
    await eventually(() => expect(chat.toolRuns()).toHaveLength(1));
    const steer = () => chat.request("POST", "/events", { type: "UserMessage", content: "Faster", id: "steer" });
    for (const response of [await steer(), await steer()]) expect(response.status).toBe(202);
    const steering = await chat.follow("?turn=steer");
    await chat.finishTool();
    say(await chat.model(), "Done");
    expect(descsOf(await stream.all(), "UserMessage")).toMatchObject([{}, { content: "Faster", steered: true }]);
    expect((await steering.all()).at(-1)).toMatchObject({ turn: "go", desc: { reason: "completed" } });
    expect(textsOf(await chat.state())).toEqual(["Go", "", "done", "Faster", "Done"]);
  });

  test("a UserMessage starts a turn when none runs", async () => {
    const chat = server.chat();
    const { turn } = await chat.json("POST", "/events", { type: "UserMessage", content: "Hi" });
    expect(descsOf(await (await chat.follow(`?turn=${turn}`)).all(), "AssistantMessage")[0].content).toBe("Re: Hi");
  });

  test("Diagnostics start no turn, and the model reads them at its next step", async () => {
    const chat = server.chat();
    const response = await chat.request("POST", "/events", { type: "Diagnostics", content: "Disk full", id: "n" });
    expect([response.status, await response.json()]).toEqual([202, { id: "n" }]);
    expect(await chat.state()).toMatchObject({ status: "idle", queued: [] });
    await chat.ask("Hi");
    expect(chat.modelRequests()).toHaveLength(1);
    expect(JSON.stringify(chat.modelRequests()[0].body.messages)).toContain("Disk full");
  });
});

test("a message with `at` blocks nothing, and runs when it is due", async () => {
  const chat = server.chat();
  await chat.post({ content: "Far", id: "far", at: "2100-01-01T09:00:00+01:00" });
  expect(await chat.ask("Now")).toMatchObject({ content: "Re: Now" });
  const at = Date.now() + 300;
  const events = await (await chat.stream({ content: "Soon", at })).all();
  expect(events.find(({ desc }) => desc.type === "PreConversation").created).toBeGreaterThanOrEqual(at);
  expect(await chat.cancel()).toEqual({ cancelled: [] });
  expect(await chat.state()).toMatchObject({ status: "idle", queued: [{ id: "far", at: Date.UTC(2100, 0, 1, 8) }] });
  expect(await chat.cancel({ turn: "far" })).toEqual({ cancelled: ["far"] });
});

test.each(["2100-01-01 08:00:00Z", "2100-01-01T09:00:00+0100", "2100-01-01T08:00Z"])(
  "`at` may be written %s",
  async (at) => {
    const chat = server.chat();
    await chat.post({ content: "Far", at });
    expect((await chat.state()).queued).toMatchObject([{ at: Date.UTC(2100, 0, 1, 8) }]);
  },
);

test("a store reads as its initial value, then as what PUT and tools wrote", async () => {
  const chat = server.scripted();
  expect(await chat.json("GET", "/stores/cart")).toEqual([]);
  expect(await chat.json("PUT", "/stores/cart", ["pear"])).toEqual(["pear"]);
  const result = chat.ask("Fill");
  callTools(await chat.model(), "fill");
  say(await chat.model(), "Full");
  await result;
  expect(await chat.json("GET", "/stores/cart")).toEqual(["pear", "apple"]);
  expect((await chat.state()).stores).toEqual({ cart: ["pear", "apple"] });
  for (const value of [null, false, 0, ""]) {
    await chat.json("PUT", "/stores/ledger", value);
    expect(await chat.json("GET", "/stores/ledger")).toBe(value);
  }
  await expectRefusal(chat.request("PUT", "/stores/cart", [1]), 400, "cart");
  await expectRefusal(chat.request("PUT", "/stores/cart"), 400, "value");
  for (const name of ["none", "constructor", "__proto__"])
    await expectRefusal(chat.request("GET", `/stores/${name}`), 404, "name");
});
