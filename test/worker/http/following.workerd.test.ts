import { once } from "node:events";
import { get } from "node:http";
import { describe, expect, onTestFinished, test } from "vitest";
import { descsOf, streamedText, typesOf } from "../../support/events.ts";
import { sseOf } from "../../support/http.ts";
import { longTest, sized } from "../../support/long.ts";
import { ADMIN, as, callTools, eventually, expectRefusal, say, useServer } from "./support.ts";

const server = useServer();
const stored = (events) => events.filter(({ seq }) => seq !== undefined);
const eventsOf = ({ frames }) => frames.map(({ event }) => event);

/** Opens a stream that nothing reads, and whose bytes stay as they were sent. */
async function rawStream(url: string, headers = {}) {
  const request = get(url, { headers: { ...as(ADMIN), ...headers }, agent: false });
  onTestFinished(() => void request.destroy());
  const [response] = await once(request, "response");
  return response.on("error", () => {});
}

/** A turn that has run a tool, and has streamed three pieces of its second reply. */
async function turnInProgress() {
  const chat = server.scripted();
  const stream = await chat.stream({ content: "Go", id: "go" });
  const first = await chat.model();
  first.text("Looking. ");
  callTools(first, "work");
  await chat.finishTool();
  await stream.until("PostToolCall");
  const reply = await chat.model();
  for (const word of ["one ", "two ", "three "]) {
    reply.text(word);
    await stream.until("AssistantMessageDelta");
  }
  return { chat, stream, reply };
}

describe("cursors", () => {
  test.each(["?turn=go", ""])("GET events%s resumes from each with no gap and no repeat", async (query) => {
    const { chat, stream, reply } = await turnInProgress();
    const seen = [...stream.frames];
    const resumed = await Promise.all(seen.map(({ cursor }) => chat.follow(query, { "last-event-id": cursor })));
    say(reply, "four");
    const whole = await stream.all();
    const { id } = whole.findLast(({ desc }) => desc.type === "AssistantMessage");
    for (const [index, follower] of resumed.entries()) {
      await follower.until("PostConversation");
      const joined = [...whole.slice(0, index + 1), ...eventsOf(follower)];
      expect(stored(joined)).toEqual(stored(whole));
      expect(streamedText(joined.filter((event) => event.id === id))).toBe("one two three four");
      await follower.hangUp();
    }
  });

  test("after the turn, each gives the stored events that follow it, and the last gives 204", async () => {
    const { chat, stream, reply } = await turnInProgress();
    say(reply, "four");
    const whole = await stream.all();
    for (const [index, { cursor }] of stream.frames.slice(0, -1).entries()) {
      expect(await (await chat.follow(`?turn=go&after=${cursor}`)).all()).toEqual(stored(whole.slice(index + 1)));
    }
    chat.release();
    await chat.ask("Later");
    for (const after of [stream.frames.at(-1).cursor, (await chat.state()).cursor]) {
      expect((await chat.request("GET", `/events?turn=go&after=${after}`)).status).toBe(204);
    }
  });

  test("a message sent again with Last-Event-ID resumes its stream", async () => {
    const { chat, stream, reply } = await turnInProgress();
    const headers = { "last-event-id": stream.frames.at(-2).cursor };
    const again = sseOf(await chat.request("POST", "", { content: "Go", id: "go" }, headers));
    say(reply, "four");
    expect(streamedText(await again.all())).toBe("three four");
  });

  test("the state's cursor leads to the whole reply in progress", async () => {
    const { chat, reply } = await turnInProgress();
    const follower = await chat.follow(`?after=${(await chat.state()).cursor}`);
    await follower.until("AssistantMessageDelta");
    say(reply, "four");
    await follower.until("PostConversation");
    expect(streamedText(eventsOf(follower))).toBe("one two three four");
  });

  test("Last-Event-ID wins over the query, as a reconnecting EventSource needs", async () => {
    const chat = server.chat();
    await chat.ask("Hi");
    const follower = await chat.follow("?after=0", { "last-event-id": "2" });
    expect((await follower.until(() => true)).seq).toBe(3);
  });

  test.each([
    ["9999", 410, ["past the end", "past the end"]],
    ["abc", 400, ["after", "Last-Event-ID"]],
  ])("the cursor %s gets %i, in the query or the header, and stores nothing", async (cursor, status, words) => {
    const chat = server.chat();
    await chat.ask({ content: "Hi", id: "hi" });
    const log = await chat.log();
    for (const [method, path, body, headers] of [
      ["GET", "/events?"],
      ["GET", "/events?turn=hi&"],
      ["GET", "/events?", undefined, { accept: "application/json" }],
      ["POST", "?", { content: "More" }],
    ]) {
      await expectRefusal(chat.request(method, `${path}after=${cursor}`, body, headers), status, words[0]);
      const withHeader = { ...headers, "last-event-id": cursor };
      await expectRefusal(chat.request(method, path, body, withHeader), status, words[1]);
    }
    expect(await chat.log()).toEqual(log);
  });

  test("an unknown turn gets 404", () => expectRefusal(server.chat().request("GET", "/events?turn=none"), 404, "turn"));

  test("JSON pages add up to what the stream replays", async () => {
    const chat = server.chat();
    for (const id of ["a", "b"]) await chat.ask({ content: id, id });
    const pages = async (query) => {
      const events = [];
      for (let page = { cursor: "0", more: true }; page.more; ) {
        page = await chat.json("GET", `/events?limit=3&after=${page.cursor}${query}`);
        expect(page.events.length).toBeLessThanOrEqual(3);
        events.push(...page.events);
      }
      return events;
    };
    const follower = await chat.follow();
    await follower.until(({ turn, desc }) => turn === "b" && desc.type === "PostConversation");
    expect(await pages("")).toEqual(eventsOf(follower));
    expect(await pages("&turn=a")).toEqual(await (await chat.follow("?turn=a")).all());
  });
});

test("a turn is running from its acceptance, before the model's first byte", async () => {
  const chat = server.scripted();
  await chat.post({ content: "Hi", id: "hi" });
  expect(await chat.state()).toMatchObject({ status: "running", turn: "hi" });
  const follower = await chat.follow("?turn=hi");
  say(await chat.model(), "At last");
  expect(streamedText(await follower.all())).toBe("At last");
});

test("a failure with no sender attached is stored once, and its replay matches what was live", async () => {
  const chat = server.scripted();
  await (await chat.stream({ content: "Hi", id: "hi" })).hangUp();
  const live = await chat.follow("?turn=hi");
  // The second request is the first without the fields that turnlog added.
  for (const _ of [1, 2]) (await chat.model()).fail(400);
  const events = await live.all();
  expect(typesOf(await chat.log()).filter((type) => /Failed|PostConversation/.test(type))).toEqual(["Failed"]);
  expect(await (await chat.follow("?turn=hi")).all()).toEqual(stored(events));
});

test("tabs get the same events while one answers a call and another reconnects", async () => {
  const chat = server.scripted();
  const [a, b] = [await chat.follow(), await chat.follow()];
  await chat.post("Where am I?");
  callTools(await chat.model(), "locate");
  const { desc } = await a.until("ToolCallPending");
  await a.until("PostConversation");
  await b.until("PostConversation");
  await b.hangUp();
  chat.release();
  const [again] = await Promise.all([
    chat.follow("", { "last-event-id": b.frames.at(-1).cursor }),
    chat.json("POST", `/calls/${desc.toolCall.id}`, { result: "Oslo" }),
  ]);
  await Promise.all([a.until("PostConversation"), again.until("PostConversation")]);
  expect(stored([...eventsOf(b), ...eventsOf(again)])).toEqual(stored(eventsOf(a)));
});

test("a client that accepts compression gets plain deltas before the reply ends", async () => {
  const chat = server.scripted();
  await chat.post({ content: "Hi", id: "hi" });
  (await chat.model()).text("Early");
  for (const query of ["", "?turn=hi"]) {
    const response = await rawStream(`${chat.url}/events${query}`, { "accept-encoding": "gzip, br" });
    expect(response.headers).toMatchObject({
      "content-type": "text/event-stream",
      "cache-control": "no-cache, no-transform, no-store",
      "x-accel-buffering": "no",
    });
    let text = "";
    response.on("data", (chunk) => (text += chunk));
    await eventually(() => expect(text).toContain('"content":"Early"'));
  }
});

describe("heartbeats", () => {
  const comments = async (url, count) => {
    let text = "";
    (await rawStream(url)).on("data", (chunk) => (text += chunk));
    await eventually(() => expect(text.match(/^:$/gm)?.length).toBeGreaterThanOrEqual(count));
    return text;
  };

  test("a stream opens with a comment", async () => {
    expect(await comments(`${server.chat().url}/events`, 1)).toBe(":\n\n");
  });

  test("go on while a tool is silent, and while the conversation is idle", async () => {
    const chat = server.scripted({ app: "brisk" });
    await comments(`${chat.url}/events`, 4);
    await chat.post({ content: "Go", id: "go" });
    callTools(await chat.model(), "work");
    await chat.tool();
    for (const query of ["", "?turn=go"]) await comments(`${chat.url}/events${query}`, 4);
  });
});

test("an idle follower keeps no object in memory, and gets the next turns whole", async () => {
  const chat = server.scripted({ app: "brisk" });
  const follower = await chat.follow();
  for (const id of ["first", "second", "third"]) {
    // An eviction waits for the object's open requests, so it would hang on a stream that the object serves.
    const { wakes } = await chat.counts();
    const name = JSON.stringify([ADMIN.id, chat.id]);
    await server.worker.miniflare.unsafeEvictDurableObject("http", "Conversation", { name, webSockets: "hibernate" });
    const { comments } = follower;
    const delta = follower.until("AssistantMessageDelta");
    await eventually(() => expect(follower.comments).toBeGreaterThan(comments + 3));
    expect(await chat.counts()).toMatchObject({ wakes });

    await chat.post({ content: "Hi", id });
    expect(await chat.counts()).toMatchObject({ wakes: wakes + 1 });
    const reply = await chat.model();
    reply.text("one ");
    await delta;
    say(reply, "two ");
    await follower.until("PostConversation");
  }
  expect(stored(eventsOf(follower))).toEqual((await chat.json("GET", "/events")).events);
  expect(streamedText(eventsOf(follower))).toBe("one two ".repeat(3));
});

test("an idle follower whose object is reset sees its stream end, and resumes from its cursor", async () => {
  const chat = server.chat();
  await chat.ask("Before");
  const follower = await chat.follow();
  await follower.until("PostConversation");
  const name = JSON.stringify([ADMIN.id, chat.id]);
  await server.worker.miniflare.unsafeEvictDurableObject("http", "Conversation", { name, webSockets: "close" });
  await follower.all();
  await chat.ask("After");
  const again = await chat.follow("", { "last-event-id": follower.frames.at(-1).cursor });
  await again.until("PostConversation");
  expect([...eventsOf(follower), ...eventsOf(again)]).toEqual((await chat.json("GET", "/events")).events);
});

test("a follower misses nothing of turns that start as it falls idle", async () => {
  const chat = server.chat();
  const follower = await chat.follow();
  const read = follower.until(({ turn, desc }) => turn === "19" && desc.type === "PostConversation");
  for (let turn = 0; turn < 20; turn++) await chat.ask({ content: "Hi", id: `${turn}` });
  await read;
  expect(stored(eventsOf(follower))).toEqual((await chat.json("GET", "/events")).events);
});

describe("followers that misbehave", () => {
  const OPENERS = {
    "the conversation": (chat) => chat.follow(),
    "a turn": (chat) => chat.follow("?turn=go"),
    "a message sent again": (chat) => chat.stream({ content: "Go", id: "go" }),
  };

  test.each(sized(["a turn"], Object.keys(OPENERS)))(
    "200 dropped streams of %s do not lock out the next",
    async (kind) => {
      const chat = server.scripted();
      await chat.post({ content: "Go", id: "go" });
      const reply = await chat.model();
      for (let count = 0; count < 200; count++) await (await OPENERS[kind](chat)).hangUp();
      const next = await OPENERS[kind](chat);
      say(reply, "Still here");
      expect((await next.until("AssistantMessage")).desc.content).toBe("Still here");
    },
  );

  longTest("200 dropped streams of an idle conversation do not lock out the next", async () => {
    const chat = server.chat();
    for (let count = 0; count < 200; count++) await (await chat.follow()).hangUp();
    const next = await chat.follow();
    await chat.ask("Hi");
    expect((await next.until("AssistantMessage")).desc.content).toBe("Re: Hi");
  });

  /** Stores more than the sockets between the object and a client can buffer. */
  async function flood(chat) {
    const meta = { padding: "x".repeat(500_000) };
    for (let turn = 0; turn < 24; turn++) await chat.ask({ content: "Hi", id: `${turn}`, meta });
  }

  longTest("one that never reads delays nobody, and still gets everything when it does", async () => {
    const chat = server.chat();
    const [asleep, awake] = [await chat.request("GET", "/events"), await chat.follow()];
    const isLast = ({ turn, desc }) => turn === "23" && desc.type === "PostConversation";
    await Promise.all([flood(chat), awake.until(isLast)]);
    const late = sseOf(asleep);
    await late.until(isLast);
    const ids = (stream) => stored(eventsOf(stream)).map(({ id }) => id);
    expect(ids(late)).toEqual(ids(awake));
    expect(descsOf(eventsOf(late), "AssistantMessage")).toHaveLength(24);
  });

  test("one that takes nothing for stalledFollowerMs loses its place", async () => {
    const chat = server.chat({ app: "impatient" });
    await rawStream(`${chat.url}/events`);
    await expectRefusal(chat.request("GET", "/events"), 429, "maxFollowers");
    await flood(chat);
    await eventually(async () => (await chat.follow()).hangUp());
  });
});
