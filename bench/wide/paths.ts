// What the comparison leaves out, for turnlog alone. Each path runs at two sizes, to show how its cost grows.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { applyEvents } from "../../src/client/fold.ts";
import { type AgentEvent, isStopping } from "../../src/client/index.ts";
import { EMPTY_VIEW } from "../../src/client/view.ts";
import type { App } from "../app.ts";
import { inspect } from "../inspector.ts";
import { liveHeapKb } from "../measure/heap.ts";
import { readWhenIdle } from "../measure/usage.ts";
import { providerEvents } from "../provider.ts";
import { erase, evict, filled, follow, frontendTurn, heldKb, newId, textOf, turnWith, wake } from "./requests.ts";

export interface Path {
  id: string;
  /** It ends with what the sizes count. */
  title: string;
  sizes: [number, number];
  rounds?: number;
  /** It runs once, with no round to warm it up, and the process's peak memory is shown. */
  once?: boolean;
  metered?: boolean;
  /** The work is this process's, not the server's. */
  inClient?: boolean;
  /** Unmeasured set-up for one round, which gives the measured part. */
  prepare(app: App, size: number): Promise<() => Promise<unknown>>;
  /** Figures by their titles. It runs before the rounds. */
  figures?(app: App, size: number): Promise<Record<string, number>>;
}

/** About 100 messages, so that a long log has the same window as a short one. */
const SMALL_WINDOW = 5_000;
const LARGE_WINDOW = 1_000_000;
const EVENTS_PER_TURN = 7;

function deltas(id: string, title: string, turn: (app: App, deltas: number) => Promise<unknown>): Path {
  return {
    id,
    title: `${title}: deltas at once`,
    sizes: [1_000, 10_000],
    prepare: async (app, size) => () => turn(app, size),
  };
}

function sentHistory(route: "ai-sdk" | "ag-ui", title: string): Path {
  return {
    id: `${route}-history`,
    title: `${title}: messages that the client sends`,
    sizes: [400, 4_000],
    prepare: async (app, size) => () => frontendTurn(app, route, 20, size),
  };
}

async function prepareReplay(app: App, size: number): Promise<() => Promise<AgentEvent[]>> {
  await filled(app, "log", size / EVENTS_PER_TURN, SMALL_WINDOW);
  return async () => (await follow(app, "log"))(({ seq = 0 }) => seq >= size);
}

function image(bytes: number): object {
  return { attachments: [{ mediaType: "image/png", url: `data:image/png;base64,${"A".repeat(bytes)}` }] };
}

function storeTurn(app: App, bytes: number): Promise<unknown> {
  return app.conversation(newId(`store.${bytes}`)).turn({ deltas: 20, toolSteps: 100 });
}

export const paths: Path[] = [
  deltas("native", "turnlog's own route", (app, deltas) => turnWith(app, newId(), { deltas })),
  deltas("ai-sdk", "AI SDK route", (app, deltas) => frontendTurn(app, "ai-sdk", deltas)),
  deltas("ag-ui", "AG-UI route", (app, deltas) => frontendTurn(app, "ag-ui", deltas)),
  deltas("responses", "Responses model", (app, deltas) => turnWith(app, newId("responses"), { deltas })),
  deltas("hooks", "a hook on every delta", (app, deltas) => turnWith(app, newId("hooks"), { deltas })),
  deltas("guardrail", "outputGuardrail", (app, deltas) => turnWith(app, newId("guardrail"), { deltas })),
  deltas("billed", "onUsage", (app, deltas) => turnWith(app, newId("billed"), { deltas })),
  sentHistory("ai-sdk", "AI SDK route"),
  sentHistory("ag-ui", "AG-UI route"),
  {
    id: "tools",
    title: "5 tool steps after a wake: tools",
    sizes: [50, 500],
    async prepare(app, size) {
      const id = newId(`tools.${size}`);
      await app.conversation(id).turn({ deltas: 20 });
      await evict(app, id);
      return () => app.conversation(id).turn({ deltas: 20, toolSteps: 5 });
    },
  },
  {
    id: "followers",
    title: "100 deltas 10 ms apart: followers",
    sizes: [10, 100],
    rounds: 3,
    async prepare(app, size) {
      const id = newId();
      const readers = await Promise.all(Array.from({ length: size }, () => follow(app, id)));
      return async () => {
        const turn = turnWith(app, id, { deltas: 100, gapMs: 10 });
        const followed = await Promise.all(readers.map((read) => read(isStopping)));
        for (const events of followed) assert.equal(textOf(events), textOf(await turn));
      };
    },
  },
  {
    id: "pruning",
    title: "a turn that prunes: messages in the window",
    sizes: [100, 1_000],
    rounds: 3,
    async prepare(app, size) {
      const id = newId();
      await filled(app, id, size / 2, LARGE_WINDOW);
      return async () => {
        const events = await turnWith(app, id, { deltas: 20, contextWindow: 20 * size });
        assert(events.some(({ desc }) => desc.type === "ContextPruned"));
      };
    },
  },
  { id: "replay", title: "replay: events", sizes: [1_000, 10_000], prepare: prepareReplay },
  {
    id: "fold",
    title: "the client's fold: events that arrive together",
    sizes: [1_000, 10_000],
    inClient: true,
    async prepare(app, size) {
      const events = await (await prepareReplay(app, size))();
      return async () => assert.equal(applyEvents(EMPTY_VIEW, events).seq, events.at(-1)?.seq);
    },
  },
  {
    id: "message",
    title: "a message with an image: bytes",
    sizes: [800_000, 8_000_000],
    async prepare(app, size) {
      // No object hibernates here, so the rounds' images would add up.
      await erase(app, "image");
      const fields = image(size);
      return () => turnWith(app, "image", { deltas: 20 }, fields);
    },
    async figures(app, size) {
      const inspector = await inspect(app.workerd.inspectorUrl);
      const heapKb = await liveHeapKb(app, inspector);
      const residentKb = app.workerd.residentKb();
      const turn = turnWith(app, "image", { deltas: 20, pause: true }, image(size));
      while (providerEvents.listenerCount("resume") === 0) await setTimeout(10);
      const duringKb = await liveHeapKb(app, inspector);
      providerEvents.emit("resume");
      await turn;
      const afterKb = await liveHeapKb(app, inspector);
      return {
        "live heap during the reply, MB: bytes in the message": (duringKb - heapKb) / 1024,
        "live heap after the turn, MB: bytes in the message": (afterKb - heapKb) / 1024,
        "peak growth of the process, MB: bytes in the message": (app.workerd.residentKb("peak") - residentKb) / 1024,
      };
    },
  },
  {
    id: "wake",
    title: "a wake: turns in the log",
    sizes: [100, 10_000],
    async prepare(app) {
      await evict(app, "log");
      return () => wake(app, "log");
    },
    async figures(app, size) {
      await filled(app, "log", size, SMALL_WINDOW);
      return { "live heap of a woken conversation, KB: turns": (await heldKb(app, "log")).woken };
    },
  },
  {
    id: "store",
    title: "100 steps that each change a line of a store: its bytes",
    sizes: [100_000, 1_000_000],
    rounds: 1,
    metered: true,
    prepare: async (app, size) => () => storeTurn(app, size),
    async figures(app, size) {
      const before = await readWhenIdle(app);
      await storeTurn(app, size);
      const bytes = (await readWhenIdle(app)).bytesWritten - before.bytesWritten;
      return { "written by 100 steps that each change a line of a store, MB: its bytes": bytes / 1e6 };
    },
  },
];
