// The wide paths of jobs, sub-agents, and whole histories.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import type { AgentEvent } from "../../src/client/index.ts";
import type { App } from "../app.ts";
import { postForFrames } from "../clients/client.ts";
import { headers } from "../clients/turnlog.ts";
import { readWhenIdle } from "../measure/usage.ts";
import { deltasOf, type Script } from "../script.ts";
import { workbookPaths } from "./files.ts";
import type { Path } from "./paths.ts";
import { filled, newId, request, textOf } from "./requests.ts";

const SCRIPT: Script = { deltas: 20, tag: "tag", earlierTurns: 0 };

async function post(app: App, path: string, body: object): Promise<void> {
  const init = {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(`${app.workerd.url}/chat/${path}`, init);
  assert(response.ok, await response.text());
}

async function stream(
  app: App,
  id: string,
  script: Script,
  onEvent?: (event: AgentEvent) => void,
): Promise<AgentEvent[]> {
  const events: AgentEvent[] = [];
  await postForFrames<AgentEvent>(
    `${app.workerd.url}/chat/${id}`,
    { content: JSON.stringify(script) },
    { headers },
    (event) => {
      events.push(event);
      onEvent?.(event);
    },
  );
  return events;
}

/** A turn whose one call is reported after `seconds`, with its stream open all the while. */
async function jobTurn(app: App, seconds: number): Promise<void> {
  const id = newId("job");
  let reported: Promise<void> | undefined;
  const events = await stream(app, id, { ...SCRIPT, toolSteps: 1 }, ({ desc }) => {
    if (desc.type !== "PreToolCall") return;
    const { a, b } = JSON.parse(desc.toolCall.arguments);
    reported = setTimeout(seconds * 1_000).then(() => post(app, `${id}/calls/${desc.toolCall.id}`, { result: a + b }));
  });
  await reported;
  assert.equal(textOf(events), deltasOf(SCRIPT).join(""));
}

async function childrenTurn(app: App, count: number): Promise<void> {
  const events = await stream(app, newId(`children.${count}`), SCRIPT);
  const results = events.flatMap(({ desc }) => (desc.type === "PostToolCall" ? [desc.result] : []));
  assert.deepEqual(results, Array(count).fill(deltasOf(SCRIPT).join("")));
}

/** Redacts a word that every turn of a long conversation has, so that each turn's commits are rewritten. */
async function prepareRedaction(app: App, turns: number): Promise<() => Promise<void>> {
  await filled(app, "redacted", turns, 5_000);
  return () => post(app, "redacted/redact", { text: "contextWindow" });
}

async function billOf(app: App, what: string, work: () => Promise<void>): Promise<Record<string, number>> {
  const before = await readWhenIdle(app);
  await work();
  const after = await readWhenIdle(app);
  return {
    [`rows written by ${what}`]: after.rowsWritten - before.rowsWritten,
    [`ms awake for ${what}`]: after.awakeMs - before.awakeMs,
  };
}

function withHistory(id: string, title: string, work?: (app: App, id: string, size: number) => Promise<void>): Path {
  return {
    id,
    title: `${title}: messages`,
    sizes: [1_000, 10_000],
    rounds: 3,
    async prepare(app, size) {
      const source = newId();
      const messages = Array.from({ length: size }, (_, index) => ({
        role: index % 2 ? "assistant" : "user",
        content: `Message ${index}. `.repeat(15),
      }));
      const append = (): Promise<void> => post(app, `${source}/messages`, { messages });
      if (!work) return append;
      await append();
      return () => work(app, source, size);
    },
  };
}

export const productPaths: Path[] = [
  {
    id: "job",
    title: "a job under an open stream: seconds",
    sizes: [1, 60],
    once: true,
    metered: true,
    prepare: async (app, size) => () => jobTurn(app, size),
    figures: (app, size) => billOf(app, "a job under an open stream: seconds", () => jobTurn(app, size)),
  },
  {
    id: "children",
    title: "sub-agents of one reply",
    sizes: [1, 16],
    metered: true,
    prepare: async (app, size) => () => childrenTurn(app, size),
    figures: (app, size) => billOf(app, "sub-agents of one reply", () => childrenTurn(app, size)),
  },
  {
    id: "redact",
    title: "redacting a text that is in every turn: turns",
    sizes: [1_000, 10_000],
    once: true,
    prepare: prepareRedaction,
  },
  ...workbookPaths,
  withHistory("append", "an import"),
  withHistory("fork", "a fork", (app, id) => post(app, `${id}/fork`, {})),
  withHistory("export", "an export", async (app, id, size) => {
    assert((await (await request(app, `${id}/export`)).text()).split("\n").length > size);
  }),
];
