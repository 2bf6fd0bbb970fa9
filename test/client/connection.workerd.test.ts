import { expect, onTestFinished, test, vi } from "vitest";
import { say } from "./manual-provider.ts";
import { echo, PATIENT, textsOf, until, useWorker } from "./setup.ts";

const app = useWorker();

/** A `fetch` whose streams can go wrong. */
function faultyNetwork() {
  const streams = [];
  return {
    streams,
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (!response.ok || init.headers.get("Accept") !== "text/event-stream") return response;
      const stream = { url, init, silent: false, cut: () => {} };
      streams.push(stream);
      const faults = new TransformStream({
        start(controller) {
          stream.cut = () => controller.error(new TypeError("terminated"));
        },
        transform: (chunk, controller) => void (stream.silent || controller.enqueue(chunk)),
      });
      return new Response(response.body.pipeThrough(faults));
    },
  };
}

function useFakeTimers() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
}

const EMPTY_STATE = {
  status: "idle",
  messages: [],
  endings: [],
  pendingCalls: [],
  suspendedCalls: [],
  queued: [],
  stores: {},
  cursor: "0",
};

const refusal = (status, code, headers = {}) => Response.json({ error: { code, message: code } }, { status, headers });

test("a cut stream resumes from its cursor with fresh headers, and no text is doubled or lost", async () => {
  const network = faultyNetwork();
  let token = 0;
  const chat = await app.open({ fetch: network.fetch, headers: async () => ({ Authorization: `${++token}` }) });
  const deltas = [];
  onTestFinished(chat.onEvent(({ desc }) => desc.type === "AssistantMessageDelta" && deltas.push(desc.content)));
  await chat.send("Count");
  const reply = await app.provider.next();
  for (const text of ["1", "12", "123"]) {
    reply.text(text.at(-1));
    await until(chat).toMatchObject({ connection: "open", error: undefined, reply: { content: text } });
    network.streams.at(-1).cut();
  }
  reply.finish();
  await until(chat).toMatchObject({ status: "idle", texts: ["Count", "123"] });
  expect(deltas).toEqual(["1", "2", "3"]);
  expect(new Set(network.streams.map(({ init }) => init.headers.get("Authorization"))).size).toBe(4);
});

test("a stream that goes silent is replaced", async () => {
  const network = faultyNetwork();
  const chat = await app.open({ fetch: network.fetch, silenceMs: 1_500 });
  const dead = network.streams.at(-1);
  dead.silent = true;
  await echo(chat, "heard");
  expect(dead.init.signal.aborted).toBe(true);
});

test("a history that arrives slowly but steadily is not taken for silence", async () => {
  useFakeTimers();
  const line = new TransformStream();
  const fetch = vi
    .fn(async () => new Response(new ReadableStream()))
    .mockResolvedValueOnce(new Response(line.readable));
  const chat = app.client({ fetch, silenceMs: 1_000 }).chat();
  onTestFinished(chat.subscribe(() => {}));
  const writer = line.writable.getWriter();
  for (const byte of Buffer.from(JSON.stringify({ ...EMPTY_STATE, title: "Slow" }))) {
    await writer.write(Uint8Array.of(byte));
    await vi.advanceTimersByTimeAsync(900);
  }
  await writer.close();
  await until(chat).toMatchObject({ title: "Slow", connection: "open" });
});

test("after a restart of the server, the unfinished reply gives way to the new one", async () => {
  const chat = await app.open();
  await chat.send("Hello");
  (await app.provider.next()).text("Lost");
  await until(chat).toMatchObject({ reply: { content: "Lost" } });
  await app.worker.restart();
  const reply = await app.provider.next();
  await until(chat).toMatchObject({ connection: "open", status: "running", reply: undefined });
  say(reply, "Found");
  await until(chat).toMatchObject({ status: "idle", texts: ["Hello", "Found"] });
});

test("it connects for the first listener only, hangs up after the last, and catches up later", async () => {
  const network = faultyNetwork();
  const chat = app.client({ fetch: network.fetch }).chat();
  // As React's strict mode does.
  chat.subscribe(() => {})();
  const stops = [chat.subscribe(() => {}), chat.onEvent(() => {})];
  await echo(chat, "one");
  for (const stop of stops) stop();
  expect(network.streams.map(({ init }) => init.signal.aborted)).toEqual([true]);
  expect(chat.getSnapshot().connection).toBe("closed");

  await echo(await app.open({}, chat.id), "two");
  onTestFinished(chat.subscribe(() => {}));
  await until(chat).toMatchObject({ texts: ["echo one", "one", "echo two", "two"] });
});

test("a conversation that was erased and has outgrown the cursor is loaded again", async () => {
  const chat = app.client().chat();
  const stop = chat.subscribe(() => {});
  await echo(chat, "old");
  stop();
  await app.client().erase(chat.id);
  const other = await app.open({}, chat.id);
  await echo(other, "new", "newer");
  onTestFinished(chat.subscribe(() => {}));
  await until(chat).toMatchObject({ connection: "open", texts: textsOf(other) });
});

test("a refusal closes the connection until `reconnect`", async () => {
  let user = "nobody";
  const chat = app.client({ headers: () => ({ "X-User-Id": user }) }).chat();
  onTestFinished(chat.subscribe(() => {}));
  await until(chat).toMatchObject({ connection: "closed", error: { code: "unauthorized", status: 401 } });
  user = "somebody";
  chat.reconnect();
  await until(chat).toMatchObject({ connection: "open", error: undefined, loaded: true });
});

test("a send whose response is lost is repeated, and runs once", async () => {
  let posts = 0;
  const chat = await app.open({
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (init.method === "POST" && ++posts < 3) throw new TypeError("fetch failed");
      return response;
    },
  });
  await echo(chat, "once", "then");
  expect(posts).toBe(4);
  expect(textsOf(chat)).toEqual(["echo once", "once", "echo then", "then"]);
});

test.for([
  ["send", (chat) => chat.send("Hi"), () => new Response("<html>", { status: 502 }), "bad_response", 4],
  ["send", (chat) => chat.send("Hi"), () => refusal(429, "rate_limited"), "rate_limited", 1],
  ["send", (chat) => chat.send("Hi"), () => refusal(503, "not_configured"), "not_configured", 1],
  ["cancel", (chat) => chat.cancel(), () => Promise.reject(new TypeError()), "network", 1],
  ["cancel of one turn", (chat) => chat.cancel({ turn: "t" }), () => Promise.reject(new TypeError()), "network", 4],
])("a $0 that meets $3 is given up after attempt $4", async ([, command, respond, code, attempts]) => {
  const fetch = vi.fn(async () => respond());
  await expect(command(app.client({ fetch }).chat())).rejects.toMatchObject({ code });
  expect(fetch).toHaveBeenCalledTimes(attempts);
});

test("the wait between attempts doubles up to a bound, and follows Retry-After", async () => {
  useFakeTimers();
  const random = vi.spyOn(Math, "random").mockReturnValue(1);
  onTestFinished(() => random.mockRestore());
  const times = [];
  const fetch = async () =>
    times.push(Date.now()) === 8
      ? refusal(429, "too_many_followers", { "Retry-After": "10" })
      : refusal(500, "internal");
  const chat = app.client({ fetch, retryMs: 100 }).chat();
  const stop = chat.subscribe(() => {});
  while (times.length < 9) await vi.advanceTimersByTimeAsync(100);
  expect(chat.getSnapshot()).toMatchObject({ connection: "reconnecting", error: { code: "internal" } });
  stop();
  expect(times.slice(1).map((time, n) => time - times[n])).toEqual([100, 200, 400, 800, 1_600, 3_200, 3_200, 13_200]);
});

test("events of a type that it does not know change nothing but `seq`", async () => {
  const frames = [
    { id: "a", desc: { type: "Live" } },
    { id: "b", seq: 1, desc: { type: "Stored" } },
  ];
  const fetch = async (url) =>
    new Response(
      url.includes("/events")
        ? frames.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("")
        : JSON.stringify(EMPTY_STATE),
    );
  const chat = app.client({ fetch }).chat();
  onTestFinished(chat.subscribe(() => {}));
  await expect.poll(chat.getSnapshot, PATIENT).toMatchObject({ seq: 1, status: "idle", messages: [] });
  expect(chat.getSnapshot().reply).toBeUndefined();
});
