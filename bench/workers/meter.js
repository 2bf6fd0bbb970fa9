// Wraps a system's finished bundle and counts what Cloudflare bills. Plain JavaScript: workerd loads it as it is, and
// it patches the runtime's own classes. `GET /meter` gives the totals so far. With `?confirmMs=`, it
// also makes storage as slow to confirm a write as that, which local workerd does at once.

import { waitUntil } from "cloudflare:workers";
import { AsyncLocalStorage } from "node:async_hooks";
import { Buffer } from "node:buffer";
import * as app from "app.js";

const totals = { rowsWritten: 0, bytesWritten: 0, rowsRead: 0, workerRequests: 0, objectRequests: 0, awakeMs: 0 };
const cursors = [];
const alarms = new Set();
const inObject = new AsyncLocalStorage();

function wrap(target, name, around) {
  const original = target[name];
  function value(...args) {
    return around(() => original.apply(this, args), args);
  }
  // Not an assignment, because the Agents SDK makes its handlers read-only.
  Object.defineProperty(target, name, { value, configurable: true, writable: true });
}

// The output gate: whatever leaves an object waits until the writes made before it are confirmed, and no later ones.
let confirmMs = 0;
let confirmed;

function wrote() {
  if (confirmMs > 0) confirmed = scheduler.wait(confirmMs);
}

function gated(send) {
  return confirmed && inObject.getStore() ? confirmed.then(send) : send();
}

function gatedResponse(response) {
  if (!confirmMs || !response?.body) return response;
  const gate = new TransformStream({ transform: (chunk, controller) => gated(() => controller.enqueue(chunk)) });
  return gated(() => new Response(response.body.pipeThrough(gate), response));
}

wrap(globalThis, "fetch", gated);
wrap(WebSocket.prototype, "send", gated);

// An object is billed while anything keeps it from hibernating. One conversation runs at a time, so one count will do.
let holds = 0;
let awakeSince = 0;

function hold() {
  if (holds++ === 0) awakeSince = Date.now();
  let released = false;
  return () => {
    if (!released && --holds === 0) totals.awakeMs += Date.now() - awakeSince;
    released = true;
  };
}

async function whileAwake(work) {
  const release = hold();
  try {
    return await work();
  } finally {
    release();
  }
}

const timers = new Map();
const releaseTimer = (id) => timers.get(id)?.();
for (const kind of ["Timeout", "Interval"]) {
  wrap(globalThis, `set${kind}`, (set, args) => {
    if (!inObject.getStore()) return set();
    const [callback] = args;
    args[0] = (...values) => {
      if (kind === "Timeout") releaseTimer(id);
      return callback(...values);
    };
    const id = set();
    timers.set(id, hold());
    return id;
  });
  wrap(globalThis, `clear${kind}`, (clear, [id]) => {
    releaseTimer(id);
    clear();
  });
}

function meterKeys(store) {
  wrap(store, "put", (put, [keys]) => {
    totals.rowsWritten += typeof keys === "string" ? 1 : Object.keys(keys).length;
    wrote();
    return put();
  });
  wrap(store, "delete", (remove) => {
    const deleted = remove();
    wrote();
    void Promise.resolve(deleted).then((count) => {
      totals.rowsWritten += Number(count);
    });
    return deleted;
  });
}

// Whether `deleteAlarm` is billed is not documented. It counts as a row here, for every system.
function meterAlarms(store, object) {
  for (const name of ["setAlarm", "deleteAlarm"]) {
    wrap(store, name, (call) => {
      totals.rowsWritten++;
      wrote();
      alarms[name === "setAlarm" ? "add" : "delete"](object);
      return call();
    });
  }
}

function meterState(ctx) {
  const { storage } = ctx;
  // A cursor's counts are final only once it has been read, so they are added up later.
  wrap(storage.sql, "exec", (exec, [, ...values]) => {
    const cursor = exec();
    cursors.push(cursor);
    if (cursor.rowsWritten === 0) return cursor;
    wrote();
    for (const value of values) totals.bytesWritten += value?.byteLength ?? Buffer.byteLength(String(value));
    return cursor;
  });
  wrap(storage, "sync", gated);
  meterKeys(storage);
  meterKeys(storage.kv);
  meterAlarms(storage, ctx);
  wrap(storage, "transaction", (begin, args) => {
    const [body] = args;
    args[0] = (transaction) => {
      meterKeys(transaction);
      meterAlarms(transaction, ctx);
      return body(transaction);
    };
    return begin();
  });
  wrap(ctx, "waitUntil", (call, [promise]) => {
    const release = hold();
    Promise.resolve(promise).then(release, release);
    call();
  });
}

export class Chat extends (app.Chat ?? Object) {
  constructor(ctx, env) {
    meterState(ctx);
    super(ctx, env);
    // Billed requests per event. Calls to `fetch` are counted at the stub, and 20 socket messages make one request.
    for (const [name, requests] of Object.entries({ fetch: 0, alarm: 1, webSocketMessage: 1 / 20 })) {
      if (!this[name]) continue;
      wrap(this, name, (handle) => {
        totals.objectRequests += requests;
        if (name === "alarm") alarms.delete(ctx);
        return inObject.run(true, () => whileAwake(handle).then(gatedResponse));
      });
    }
  }
}

function holdUntilRead(result) {
  if (!(result instanceof Response && result.body)) return result;
  // workerd cannot pipe one IdentityTransformStream into another, and the app may pipe this on.
  const { readable, writable } = new TransformStream();
  const release = hold();
  // Without `waitUntil`, the request would end with its last byte and the release would never run.
  waitUntil(result.body.pipeTo(writable).then(release, release));
  return new Response(readable, result);
}

function meterStub(stub) {
  return new Proxy(stub, {
    get(_, name) {
      if (typeof stub[name] !== "function") return stub[name];
      return (...args) => {
        totals.objectRequests++;
        return whileAwake(async () => holdUntilRead(await stub[name](...args)));
      };
    },
  });
}

const metered = new WeakSet();

export default {
  fetch(request, env, ctx) {
    const { pathname, searchParams } = new URL(request.url);
    if (pathname === "/meter") {
      confirmMs = Number(searchParams.get("confirmMs"));
      confirmed = undefined;
      for (const cursor of cursors.splice(0)) {
        totals.rowsWritten += cursor.rowsWritten;
        totals.rowsRead += cursor.rowsRead;
      }
      return Response.json({ totals, idle: holds === 0 && alarms.size === 0 });
    }
    if (env.CHAT && !metered.has(env.CHAT)) {
      metered.add(env.CHAT);
      for (const name of ["get", "getByName"]) wrap(env.CHAT, name, (get) => meterStub(get()));
    }
    totals.workerRequests++;
    return app.default.fetch(request, env, ctx);
  },
};
