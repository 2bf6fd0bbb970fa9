// The JavaScript that runs inside the engine before a script, and gives it `tools`, `results`, `files` and `console`.
// A script can tamper with all of it, so the host checks every message: see messages.ts.

import { JOIN_SOURCE } from "./json-parts.ts";
import { SEPARATOR } from "./messages.ts";

/**
 * A function of `send(messageJson, data?)` and the JSON of some settings. It returns the functions that the host
 * calls. Each of those only queues a job, because the engine can pause in a job and not in a direct call.
 */
export const PRELUDE = `(send, settingsJson) => {
  "use strict";
  const { parse, stringify } = JSON;
  const { toolNames, iteratesByHand } = parse(settingsJson);
  const enqueue = queueMicrotask;
  const resolved = Promise.resolve.bind(Promise);
  const post = (message, data) => send(stringify(message), data);
  const waiting = new Map();
  let nextId = 0;
  let incoming;
  ${JOIN_SOURCE}

  // The error is made now, while the script's line is on the stack.
  function request(message, data, error = new Error()) {
    return new Promise((resolve, reject) => {
      const id = nextId++;
      post({ ...message, id }, data);
      waiting.set(id, (value, isError) => (isError ? reject(Object.assign(error, value)) : resolve(value)));
    });
  }

  function string(value, what) {
    if (typeof value !== "string") throw new TypeError(what + " must be a string.");
    return value;
  }

  const isNotFinite = (value) => typeof value === "number" && !Number.isFinite(value);

  // JSON would refuse these, or silently turn them into null or {}.
  function plain(_, value) {
    if (typeof value === "bigint" || isNotFinite(value)) return String(value);
    if (typeof value !== "object") return value;
    if (value?.[Symbol.asyncIterator]) throw new TypeError("Rows and lines are not a value. Read them with for await.");
    if (value instanceof Promise) throw new TypeError("A promise is not a value. Use await, or await Promise.all().");
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    if (value instanceof Error) return { name: value.name, message: value.message, ...value };
    return value;
  }

  function argument(key, value) {
    if (isNotFinite(value)) throw new TypeError("The argument " + stringify(key) + " is " + value + ".");
    return plain(key, value);
  }

  function show(value) {
    if (value instanceof AggregateError) return "Every promise was rejected. The first with: " + show(value.errors[0]);
    if (typeof value !== "object" || value instanceof Error) return String(value);
    try {
      return stringify(value, plain);
    } catch {
      return String(value);
    }
  }

  // Rows with the same keys come as one list of cells. An object literal makes a row of them faster than parse does.
  function rowMaker(keys) {
    const key = (name) => (name === "__proto__" ? '["__proto__"]' : stringify(name));
    return Function("c", "i", "return {" + keys.map((name, n) => key(name) + ":c[i+" + n + "]") + "}");
  }

  // This is not an async generator, which would take twice as long for each row.
  const iterable = (open) => ({
    [Symbol.iterator]() {
      throw new TypeError("Use for await (const item of files." + open.type + "(name)).");
    },
    [Symbol.asyncIterator]() {
      let items = [], at = 0, width = 1, make, keysJson, reader, loading, isLast = false;
      // for await is done with a step before it asks for the next, so one step and one promise can serve every row.
      const step = { value: undefined, done: false };
      const stepped = resolved(step);
      const load = async () => {
        try {
          const batch = await request(reader === undefined ? open : { type: "next", reader });
          if (!batch.keys) make = keysJson = undefined;
          else if (stringify(batch.keys) !== keysJson) [make, keysJson] = [rowMaker(batch.keys), stringify(batch.keys)];
          ({ items, reader, isLast } = batch);
          at = 0;
          width = batch.keys?.length ?? 1;
        } catch (error) {
          isLast = true;
          throw error;
        } finally {
          loading = undefined;
        }
      };
      const next = () => {
        if (at < items.length) {
          step.value = make ? make(items, at) : items[at];
          at += width;
          return iteratesByHand ? resolved({ ...step }) : stepped;
        }
        return isLast ? resolved({ value: undefined, done: true }) : (loading ??= load()).then(next);
      };
      return {
        next,
        async return(value) {
          await loading;
          const isOpen = !isLast && reader !== undefined;
          items = [];
          isLast = true;
          if (isOpen) await request({ type: "close", reader });
          return { value, done: true };
        },
        [Symbol.asyncIterator]() {
          return this;
        },
      };
    },
  });

  // One line can make many calls, so an error that the script does not catch also names its call.
  const failedCalls = new WeakMap();
  const caller = (name) => async (params = {}) => {
    const json = stringify(params, argument) ?? "null";
    const error = new Error();
    failedCalls.set(error, name + " " + json.slice(0, 200));
    return request({ type: "call", name }, json, error);
  };
  const known = Object.setPrototypeOf(Object.fromEntries(toolNames.map((name) => [name, caller(name)])), null);
  // The host answers a call of an unknown tool with the names that are close to it.
  globalThis.tools = new Proxy(known, {
    get: (_, name) => known[name] ?? (typeof name === "string" && name !== "then" && name !== "toJSON" ? caller(name) : undefined),
  });
  globalThis.results = { get: async (name) => request({ type: "result", name: string(name, "A tool call's id") }) };
  const fileName = (name) => string(name, "A file's name");
  globalThis.files = {
    list: () => request({ type: "list" }),
    text: async (name) => request({ type: "text", name: fileName(name) }),
    lines: (name) => iterable({ type: "lines", name: fileName(name) }),
    rows(name, options) {
      const sheet = (typeof options === "object" ? options?.sheet : options) ?? undefined;
      if (sheet !== undefined && !Number.isFinite(sheet)) string(sheet, "sheet");
      return iterable({ type: "rows", name: fileName(name), sheet });
    },
    async write(name, data) {
      if (data instanceof ArrayBuffer) data = new Uint8Array(data);
      if (!(data instanceof Uint8Array)) string(data, "The data of files.write(), if it is not a Uint8Array,");
      return request({ type: "write", name: fileName(name) }, data);
    },
  };
  const log = (...values) => void post({ type: "log" }, values.map(show).join(" "));
  globalThis.console = { log, info: log, warn: log, error: log, debug: log, table: log, dir: log };

  function fail(error) {
    const message = { type: "throw", text: "The script threw a value that has no text." };
    try {
      message.text = show(error).slice(0, 2000);
      if (failedCalls.has(error)) message.text += "\\nThe call was: " + failedCalls.get(error);
      if (typeof error?.stack === "string") message.stack = error.stack.slice(0, 4000);
      if (typeof error?.code === "string") message.code = error.code.slice(0, 100);
    } catch {}
    post(message);
  }

  return {
    start(main) {
      resolved().then(() => main()).then((value) => post({ type: "return" }, stringify(value, plain))).catch(fail);
    },
    append(json, pathJson, index) {
      enqueue(() => {
        incoming = index === 0 ? parse(json) : join(incoming, parse(json), parse(pathJson));
      });
    },
    settle(id, isError, joinedItems) {
      enqueue(() => {
        if (joinedItems !== undefined) incoming.items = joinedItems.split(${JSON.stringify(SEPARATOR)});
        // Only an empty text comes in no parts.
        waiting.get(id)(incoming === undefined ? "" : incoming, isError);
        waiting.delete(id);
        incoming = undefined;
      });
    },
  };
}`;
