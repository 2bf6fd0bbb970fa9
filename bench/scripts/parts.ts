// The parts of `--scripts`. Each checks its answers, and gives a table.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { bundle, gzippedKb } from "../bundle.ts";
import { inspect } from "../inspector.ts";
import { figure } from "../report/format.ts";
import { markdown, verdict } from "../report/tables.ts";
import { ordersCsv } from "../workers/shop.ts";
import type { Task } from "./model.ts";
import { ENGINE, type Measured, type ScriptSystem, withSystem } from "./system.ts";

const SYSTEMS = ["plain", "codemode", "turnlog"] as const;
const TITLES = ["AI SDK, plain tools", "Cloudflare's code mode", "turnlog"];
const MB = 2 ** 20;
const ISOLATE_MB = 128;
/** The process dies if its JavaScript objects ever need more. */
const CROWD_HEAP_MB = 64;
const CSV = { kind: "csv", count: 500_000 } as const;
const JSON_RESULT = { kind: "json", count: 44_000 } as const;

/** The sum of the amounts of a multiple of 100 orders. */
const total = ({ count }: { count: number }): string => `${count * 49.5}`;
const csvFile = (): Uint8Array<ArrayBuffer> => new TextEncoder().encode(ordersCsv(CSV.count));

async function repeatDuring(work: Promise<unknown>, gapMs: number, probe: () => Promise<void>): Promise<void> {
  const ended = work.then(() => true);
  do await probe();
  while (!(await Promise.race([ended, setTimeout(gapMs, false)])));
}

async function inEach(
  task: Task,
  runs: number,
  csv?: Uint8Array<ArrayBuffer>,
): Promise<[Measured, Measured, Measured]> {
  const run = (name: (typeof SYSTEMS)[number]): Promise<Measured> =>
    withSystem(name, {}, (system) => system.measure(task, name === "plain" && task.kind !== "refund" ? 1 : runs, csv));
  return [await run("plain"), await run("codemode"), await run("turnlog")];
}

async function orders(): Promise<string> {
  const all = await inEach({ kind: "refund", count: 200 }, 5);
  for (const { content } of all) assert.equal(content, "40");
  const [plain, , ours] = all;
  const row = (title: string, key: Exclude<keyof Measured, "content">, target = "–"): string[] => [
    title,
    ...all.map((measured) => figure(measured[key], 0)),
    target,
  ];
  return markdown(
    ["Check 200 orders, refund 40", ...TITLES, "Target"],
    [
      row("Requests to the model", "requests", verdict("2", ours.requests === 2)),
      row("Rounds of approvals", "rounds", verdict("1", ours.rounds === 1)),
      row("Input tokens", "inputTokens", verdict("a fifth of plain tools'", ours.inputTokens * 5 <= plain.inputTokens)),
      row("CPU, ms", "cpuMs"),
    ],
  );
}

async function rows(): Promise<string> {
  const lines = await withSystem("turnlog", { metered: true }, async (system) => {
    const written = async (): Promise<number> =>
      (await system.request<{ totals: { rowsWritten: number } }>("/meter")).totals.rowsWritten;
    const rowsOf = async (kind: "check" | "check-in-turn", count: number): Promise<number> => {
      const before = await written();
      assert.equal((await system.measure({ kind, count }, 1)).content, total({ count }));
      return (await written()) - before;
    };
    const row = async (title: string, kind: "check" | "check-in-turn"): Promise<string[]> => {
      const added = (await rowsOf(kind, 200)) - (await rowsOf(kind, 0));
      return [title, figure(added), verdict("20", added <= 20)];
    };
    return [await row("Started together", "check"), await row("One after another", "check-in-turn")];
  });
  return markdown(["200 read-only calls", "Rows added", "Target"], lines);
}

async function data(): Promise<string> {
  const lines: string[][] = [];
  const csv = csvFile();
  for (const [title, task] of [
    [`${figure(csv.length / 1e6)} MB CSV`, CSV],
    ["5 MB JSON result", JSON_RESULT],
  ] as const) {
    const all = await inEach(task, 3, task === CSV ? csv : undefined);
    const [plain, codemode, ours] = all;
    assert.equal(ours.content, total(task));
    const hasFailed = codemode.content !== total(task);
    if (hasFailed) console.error(`Code mode, ${title}: ${codemode.content}`);
    const ofCodemode = (value: number): string => (hasFailed ? "fails" : figure(value, 0));
    const shown = [figure(plain.dataTokens, 0), ofCodemode(codemode.dataTokens), figure(ours.dataTokens, 0)];
    lines.push(
      [`${title}: tokens shown`, ...shown, verdict("2,000", ours.dataTokens <= 2_000)],
      [
        `${title}: CPU, ms`,
        "–",
        ofCodemode(codemode.cpuMs),
        figure(ours.cpuMs, 0),
        task === CSV ? verdict("3,000", ours.cpuMs <= 3_000) : "–",
      ],
    );
  }
  const narrow = { kind: "csv", count: 2_500_000 } as const;
  const text = `id,amount\n${Array.from({ length: narrow.count }, (_, id) => `${id % 1e6},${id % 100}\n`).join("")}`;
  const file = new TextEncoder().encode(text);
  const { content, cpuMs } = await withSystem("turnlog", {}, (system) => system.measure(narrow, 3, file));
  assert.equal(content, total(narrow));
  const title = `${figure(file.length / 1e6)} MB CSV of ${figure(narrow.count)} short rows: CPU, ms`;
  lines.push([title, "–", "–", figure(cpuMs, 0), verdict("3,000", cpuMs <= 3_000)]);
  return markdown(["Sum a column", ...TITLES, "Target"], lines);
}

const script = (code: string): Task => ({ kind: "code", code });

/** Each figure is an upper bound, in MB, and the peaks need not come at the same time. */
async function crowdMb(
  system: ScriptSystem,
  task: Task,
  answer: string,
): Promise<Record<"wasm" | "buffers" | "process", number>> {
  const { workerd } = system;
  const csv = task === CSV ? csvFile() : undefined;
  const runs = [];
  while (runs.length < 20) runs.push(await system.prepare(task, csv));
  const inspector = await inspect(workerd.inspectorUrl);
  await workerd.settle(200);
  workerd.resetPeak();
  const beforeKb = workerd.residentKb();
  let bufferBytes = 0;
  const answers = Promise.all(runs.map((run) => run()));
  await repeatDuring(answers, 50, async () => {
    const { backingStorageSize } = await inspector<{ backingStorageSize: number }>("Runtime.getHeapUsage");
    bufferBytes = Math.max(bufferBytes, backingStorageSize);
  });
  for (const { content } of await answers) assert.equal(content, answer);
  const process = (workerd.residentKb("peak") - beforeKb) / 1024;
  return { wasm: (await system.request<number>("/engine-bytes")) / MB, buffers: bufferBytes / MB, process };
}

async function crowd(): Promise<string> {
  const inScript = script(
    `return (await tools.export_orders({ count: ${JSON_RESULT.count} })).reduce((sum, o) => sum + o.amount, 0)`,
  );
  const lines: string[][] = [];
  for (const [title, task, answer] of [
    ["The CSV", CSV, total(CSV)],
    ["The JSON result of an earlier call", JSON_RESULT, total(JSON_RESULT)],
    ["The JSON result of the script's own call", inScript, total(JSON_RESULT)],
  ] as const) {
    const options = { heapMb: CROWD_HEAP_MB, inspector: true };
    const { wasm, buffers, process } = await withSystem("turnlog", options, (system) => crowdMb(system, task, answer));
    const sum = CROWD_HEAP_MB + wasm + buffers;
    const figures = [CROWD_HEAP_MB, wasm, buffers, sum, process].map((value) => figure(value, 0));
    lines.push([title, ...figures, verdict(`a sum of ${ISOLATE_MB}`, sum <= ISOLATE_MB)]);
  }
  const head = [
    "Twenty scripts at once, MB",
    "The heap's limit",
    "WebAssembly",
    "Buffers",
    "Sum",
    "Peak growth of the process",
  ];
  return markdown([...head, "Target"], lines);
}

async function size(): Promise<string> {
  const added = async (name: string): Promise<number> => gzippedKb((await bundle(name)).code);
  const engineKb = gzipSync(readFileSync(ENGINE)).length / 1000;
  const codeKb = (await added("scripts-turnlog")) - (await added("turnlog"));
  return markdown(
    ["Added to a worker, gzipped", "KB"],
    [
      ["JavaScript", figure(codeKb, 0)],
      ["WebAssembly", figure(engineKb, 0)],
    ],
  );
}

async function growth(): Promise<string> {
  const [few, many] = [200, 900];
  const lines = await withSystem("turnlog", {}, async (system) => {
    const perCall = async (task: Task & { count: number }): Promise<number> => {
      const { content, cpuMs } = await system.measure(task, 5);
      assert.equal(content, total(task));
      return cpuMs / task.count;
    };
    await perCall({ kind: "check-in-turn", count: many, refundsOne: true });
    const made: string[][] = [];
    for (const [title, kind] of [
      ["Started together", "check"],
      ["One after another", "check-in-turn"],
    ] as const) {
      for (const refundsOne of [false, true]) {
        const [small, large] = [
          await perCall({ kind, refundsOne, count: few }),
          await perCall({ kind, refundsOne, count: many }),
        ];
        const name = refundsOne ? `${title}, and run again after an approval` : title;
        made.push([
          name,
          figure(small, 2),
          figure(large, 2),
          verdict("at most 1.25 times as much", large <= small * 1.25),
        ]);
      }
    }
    return made;
  });
  return markdown(["CPU for each call, ms", `${few} calls`, `${many} calls`, "Target"], lines);
}

/** The most CPU that the isolate's thread spent while one request of another conversation was under way. */
async function longestDelayMs(system: ScriptSystem, work: Promise<unknown>): Promise<number> {
  let longest = 0;
  await repeatDuring(work, 2, async () => {
    const before = system.workerd.mainThreadMs();
    await system.request("/chat/neighbour");
    longest = Math.max(longest, system.workerd.mainThreadMs() - before);
  });
  return longest;
}

const BUSY: [title: string, task: Task, answer: string][] = [
  ["An endless loop", script("for (;;);"), "(fuel)"],
  ["A slow built-in", script('"a".repeat(400000).indexOf("a".repeat(200000) + "b")'), "(fuel)"],
  ["A memory bomb", script("const all = []; for (;;) all.push({ at: all.length });"), "(memoryBytes)"],
  ["Deep recursion", script("const f = (n) => f(n + 1) + 1; return f(0);"), "stack"],
  ["A flood of calls", script("for (let id = 0; ; id++) await tools.get_order({ id });"), "(toolCalls)"],
  ["A flood of logs", script("for (;;) console.log(1);"), "(logChars)"],
  ["900 calls, and an approval", { kind: "check", count: 900, refundsOne: true }, total({ count: 900 })],
  ["The CSV", CSV, total(CSV)],
  ["The JSON result", JSON_RESULT, total(JSON_RESULT)],
];

async function neighbour(): Promise<string> {
  const lines = await withSystem("turnlog", {}, async (system) => {
    await system.request("/chat/neighbour", { content: JSON.stringify(script("return 1")) });
    const made: string[][] = [];
    for (const [title, task, answer] of BUSY) {
      const running = (await system.prepare(task, task === CSV ? csvFile() : undefined))();
      const delayMs = await longestDelayMs(system, running);
      const { content } = await running;
      assert(content.includes(answer), `${title}: ${content}`);
      made.push([title, figure(delayMs, 0), verdict("250", delayMs <= 250)]);
    }
    return made;
  });
  return markdown(["While a script runs", "Longest delay to another conversation, ms", "Target"], lines);
}

export const SCRIPT_PARTS: { id: string; measure(): Promise<string> }[] = Object.entries({
  orders,
  rows,
  data,
  crowd,
  growth,
  neighbour,
  size,
}).map(([id, measure]) => ({ id, measure }));
