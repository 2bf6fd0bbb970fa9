// One system in a workerd process of its own, and a task's way through it.
import assert from "node:assert/strict";
import { fileURLToPath, URL } from "node:url";
import { bundle } from "../bundle.ts";
import { headers } from "../clients/turnlog.ts";
import { Workerd, type WorkerdOptions } from "../workerd.ts";
import { modelUrl, type SystemName, seen, type Task } from "./model.ts";

export const ENGINE = fileURLToPath(new URL("../../src/scripts/sandbox/jspi.wasm", import.meta.url));
const BUILD_ENGINE = new URL("../../scripts/build-engine.js", import.meta.url).href;

/** The final reply, and how many times a person had to approve calls. */
export interface Answer {
  content: string;
  rounds: number;
}

export interface Measured extends Answer {
  cpuMs: number;
  requests: number;
  inputTokens: number;
  dataTokens: number;
}

export class ScriptSystem {
  readonly name: SystemName;
  readonly workerd = new Workerd();

  constructor(name: SystemName) {
    this.name = name;
  }

  /** Calls one of turnlog's routes. */
  async request<Result>(path: string, body?: object | Uint8Array<ArrayBuffer>): Promise<Result> {
    const isFile = body instanceof Uint8Array;
    const response = await fetch(this.workerd.url + path, {
      method: body ? "POST" : "GET",
      headers: { ...headers, accept: "application/json", "content-type": isFile ? "text/csv" : "application/json" },
      body: isFile ? body : JSON.stringify(body),
    });
    if (!response.ok) assert.fail(`${path} gave ${response.status}: ${await response.text()}`);
    return response.json();
  }

  /** Makes a conversation, with the file if turnlog is to read one. The function that it gives runs the task. */
  async prepare(task: Task, csv?: Uint8Array<ArrayBuffer>): Promise<() => Promise<Answer>> {
    const content = JSON.stringify(task);
    if (this.name !== "turnlog")
      return async () => (await fetch(this.workerd.url, { method: "POST", body: content })).json();
    const path = `/chat/${crypto.randomUUID()}`;
    const attachments = csv && [await this.request(`${path}/files?name=orders.csv`, csv)];
    return async () => {
      type Result = { content: string; pendingCalls?: { id: string }[] };
      let result = await this.request<Result>(path, { content, attachments });
      let rounds = 0;
      for (; result.pendingCalls?.length; rounds++) {
        const answers = Object.fromEntries(result.pendingCalls.map(({ id }) => [id, { approved: true }]));
        result = await this.request(`${path}/calls`, { answers });
      }
      return { content: result.content, rounds };
    };
  }

  /** Runs a task a few times, and gives the run that took the median CPU. */
  async measure(task: Task, runs: number, csv?: Uint8Array<ArrayBuffer>): Promise<Measured> {
    const all: Measured[] = [];
    while (all.length < runs) {
      const run = await this.prepare(task, csv);
      await this.workerd.settle(50);
      Object.assign(seen, { requests: [], dataTokens: 0 });
      const before = this.workerd.cpuMs();
      const answer = await run();
      await this.workerd.settle(50);
      const { requests, dataTokens } = seen;
      const inputTokens = requests.reduce((sum, tokens) => sum + tokens, 0);
      all.push({ ...answer, cpuMs: this.workerd.cpuMs() - before, requests: requests.length, inputTokens, dataTokens });
    }
    const middle = all.sort((a, b) => a.cpuMs - b.cpuMs)[runs >> 1];
    assert(middle);
    return middle;
  }
}

export async function withSystem<Result>(
  name: SystemName,
  options: Partial<WorkerdOptions>,
  work: (system: ScriptSystem) => Promise<Result>,
): Promise<Result> {
  await (await import(BUILD_ENGINE)).default();
  const { code } = await bundle(`scripts-${name}`);
  const system = new ScriptSystem(name);
  const needs = { hasObject: name !== "plain", hasLoader: name === "codemode", wasmPaths: [ENGINE] };
  await system.workerd.start({ code, provider: modelUrl, ...needs, ...options });
  try {
    return await work(system);
  } finally {
    system.workerd.stop();
  }
}
