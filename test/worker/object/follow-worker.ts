// The product worker, with loops over `follow` that a test starts, watches and leaves.
import { TurnlogError } from "turnlog";
import { conversation } from "turnlog/worker";
import app, { Conversation as Product } from "./product-worker.ts";

export { Index, Ledger } from "./product-worker.ts";

const loops = new Map();
/** A stream in the object has an interval for as long as it is open, and an open stream keeps the object awake. */
const streams = { openedAt: new Map(), totalMs: 0 };
const [set, clear] = [setInterval, clearInterval];
globalThis.setInterval = (...args) => {
  const id = set(...args);
  streams.openedAt.set(id, Date.now());
  return id;
};
globalThis.clearInterval = (id) => {
  streams.totalMs += Date.now() - (streams.openedAt.get(id) ?? Date.now());
  streams.openedAt.delete(id);
  clear(id);
};

async function runLoop(handle, id, { leaveAt, abort, ...options }) {
  const loop = { events: [], mustAbort: false };
  loops.set(id, loop);
  const controller = new AbortController();
  // One request may not abort another's signal, so the loop's own request looks for the test's wish.
  const watch = async () => {
    while (!loop.mustAbort) await scheduler.wait(10);
    controller.abort(new TurnlogError("timeout", "Aborted."));
  };
  if (abort) void watch();
  try {
    for await (const event of handle.follow({ ...options, signal: controller.signal })) {
      loop.events.push(event);
      if (event.desc.type === leaveAt) break;
    }
  } catch (error) {
    if (!(error instanceof TurnlogError)) throw error;
    loop.thrown = error.code;
  }
  loop.isOver = true;
  return loop;
}

export class Conversation extends Product {
  #requests = 0;
  #agent;

  fetch(request) {
    this.#requests++;
    return super.fetch(request);
  }

  createAgent(info) {
    this.#agent = super.createAgent(info);
    return this.#agent;
  }

  followInside(id, options) {
    void runLoop(this.#agent, id, options);
  }

  /** What has been used since this was last asked. */
  cost() {
    const { read, written, rearmed } = this.used();
    const cost = { read, written: written - rearmed, requests: this.#requests, streamingMs: streams.totalMs };
    this.#requests = streams.totalMs = 0;
    return cost;
  }

  openStreams() {
    return streams.openedAt.size;
  }
}

app.post("/follow/:id", async (c) => {
  const { id } = c.req.param();
  const { user, ...options } = await c.req.json();
  const handle = conversation(c.env.CONVERSATION, { owner: "owner", id });
  const loop = await runLoop(user ? handle.as(user) : handle, id, options);
  // The request outlives the loop, because the end of a request would free everything by itself.
  if (options.leaveAt || options.abort) c.executionCtx.waitUntil(scheduler.wait(25_000));
  return c.json(loop);
});
app.post("/loop/:id", async (c) =>
  c.json(Object.assign(loops.get(c.req.param("id")) ?? { events: [] }, await c.req.json())),
);

export default app;
