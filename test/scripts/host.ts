// A host for the sandbox's tests. It runs in Node and on workerd.
import { sleep } from "../../src/common/async.ts";
import { HostError, runScript, type ScriptHost } from "../../src/scripts/sandbox/index.ts";

export const NOW = Date.UTC(2026, 4, 17, 12);

/** About 50 bytes as a line of CSV. */
const order = (n: number) => ({
  id: `${100_000 + n}`,
  date: "2026-01-02",
  name: `Customer ${n % 5_000}`,
  city: "Amsterdam",
  quantity: "3",
  amount: `${n % 100}.25`,
});

const TOOLS = {
  echo: async (params) => params,
  wait: ({ ms, value }) => sleep(ms).then(() => value),
  never: () => new Promise(() => {}),
  refuse: async () => Promise.reject(new HostError("denied", "The user said no.")),
  get_orders: async ({ count, note }) => Array.from({ length: count }, (_, n) => ({ ...order(n), n, note })),
};

/** A file's name is its number of lines or rows, or one of a few words. */
export function testHost() {
  const calls: string[] = [];
  const written: Record<string, string | number[]> = {};
  const counts = { openFiles: 0 };
  async function* read(name: string, item) {
    if (Number.isNaN(Number(name))) throw new HostError("not_found", `There is no file named ${name}.`);
    counts.openFiles++;
    try {
      for (let n = 0; n < Number(name); n++) yield item(n);
    } finally {
      counts.openFiles--;
    }
  }
  async function* odd(sheet) {
    yield JSON.parse('{"__proto__":"a","\\"}\\n":1,"2":null}');
    if (sheet) yield { sheet };
  }
  const host: ScriptHost = {
    tools: {
      names: Object.keys(TOOLS),
      has: (name) => Object.hasOwn(TOOLS, name),
      call(name, params) {
        calls.push(name);
        return TOOLS[name](params).then((value) => () => value);
      },
    },
    results: { get: async (id) => ({ id }) },
    files: {
      list: async () => [{ name: "a.csv" }],
      async *text(name) {
        for (let left = Number.parseInt(name, 10); left > 0; left -= 50_000)
          yield "é😀\0\ud800".repeat(Math.min(left, 50_000));
        if (name.endsWith("!")) throw new HostError("unreadable", "The file is damaged.");
      },
      async write(name, data) {
        written[name] = typeof data === "string" ? data.slice(0, 100) : [...data.slice(0, 100)];
      },
      lines: (name) => read(name, (n) => `line ${n}`),
      rows: (name, { sheet }) => (name === "odd" ? odd(sheet) : read(name, order)),
    },
  };
  return { host, calls, written, counts };
}

/** Runs a script on a new test host. The outcome is plain JSON, and has what the host saw. */
export async function run(code: string, options = {}) {
  const { host, calls, written, counts } = testHost();
  const outcome = await runScript({ code, host, now: NOW, seed: "seed", owner: crypto.randomUUID(), ...options });
  await sleep(0);
  return { ...outcome, calls, written, ...counts };
}

export const SUM_ROWS = `let total = 0;
for await (const row of files.rows("500000")) total += Number(row.amount);
return total;`;

/** Scripts that never end by themselves, with the limit that each one passes. */
export const RUNAWAYS = [
  ["an endless loop", "fuel", "for (;;) try { while (true); } catch {}"],
  ["an endless chain of promises", "fuel", "while (true) await null;"],
  ["a wait for the clock", "fuel", "const end = Date.now() + 10; while (Date.now() < end);"],
  ["a slow built-in", "fuel", 'return "a".repeat(400000).indexOf("a".repeat(200000) + "b");'],
  ["a huge sparse array", "fuel", "return Array.prototype.lastIndexOf.call({ length: 2 ** 50 }, 1);"],
  ["big numbers", "fuel", "const n = 7n ** 300000n; for (;;) n.toString();"],
  ["endless copying", "fuel", "const a = new Uint8Array(1e7), b = new Uint8Array(1e7); for (;;) a.set(b);"],
  ["a catastrophic regular expression", "fuel", 'return /(a+)+$/.test("a".repeat(60) + "!");'],
  ["an endless file", "fuel", 'for await (const line of files.lines("Infinity"));'],
  ["an endless toJSON", "fuel", "return { toJSON() { for (;;); } };"],
  [
    "an endless getter on an error",
    "fuel",
    "queueMicrotask(() => { throw { get message() { for (;;); } }; }); await 0;",
  ],
  ["a loop outside the function", "fuel", "}); for (;;); (() => {"],
  ["a bomb of objects", "memoryBytes", "const all = []; for (;;) try { all.push(new Array(1e4).fill(0)); } catch {}"],
  ["a bomb of text", "memoryBytes", 'return "ab".repeat(2 ** 28).length;'],
  ["a huge buffer", "memoryBytes", "try { new ArrayBuffer(1e9); } catch {} return 1;"],
  ["deep recursion", "stack", "const f = (n) => f(n + 1) + 1; return f(0);"],
  ["deep JSON", "stack", 'return JSON.parse("[".repeat(1e6));'],
  ["a flood of calls", "toolCalls", "for (;;) tools.echo({});"],
  ["a flood of unknown calls", "toolCalls", "for (;;) await tools.nothing().catch(() => {});"],
  ["a flood of reads", "fileCalls", "for (;;) await files.list();"],
  ["a flood of arguments", "argumentBytes", 'const text = "a".repeat(9e5); for (;;) tools.echo({ text });'],
  ["a flood of writes", "writtenBytes", 'for (;;) await files.write("a", new Uint8Array(3e6));'],
  ["a flood of empty logs", "logChars", "for (;;) console.log();"],
  ["a huge result", "outputChars", 'return "a".repeat(1e6);'],
];
