import assert from "node:assert/strict";
import { App } from "../app.ts";
import { median } from "../measure/rounds.ts";
import { systems } from "../systems.ts";
import type { Path } from "./paths.ts";

const ISOLATE_MB = 128;

interface Figures {
  size: number;
  cpuMs: number;
  memory: Record<string, number>;
}

/** One path at its two sizes. */
export interface WideRow {
  title: string;
  small: Figures;
  large: Figures;
}

async function withApp<Result>(code: string, inspector: boolean, use: (app: App) => Promise<Result>): Promise<Result> {
  const system = systems.find(({ id }) => id === "turnlog");
  assert(system);
  const app = await new App(system).start({ code, inspector, heapMb: ISOLATE_MB });
  await app.warmUp();
  const result = await use(app);
  app.workerd.stop();
  return result;
}

function measureSize(path: Path, size: number, code: string, rounds: number): Promise<Figures> {
  return withApp(code, path.memory !== undefined, async (app) => {
    const memory = (await path.memory?.(app, size)) ?? {};
    const cpuMs = (): number => (path.inClient ? performance.now() : app.workerd.cpuMs());
    const samples: number[] = [];
    while (samples.length <= rounds) {
      const action = await path.prepare(app, size);
      await app.workerd.settle(30);
      const before = cpuMs();
      await action();
      if (!path.inClient) await app.workerd.settle(50);
      samples.push(cpuMs() - before);
    }
    // The first round warms the path up.
    return { size, cpuMs: median(samples.slice(1)), memory };
  });
}

/** The median CPU of a path at each size, each in a fresh process. */
export async function measurePath(path: Path, code: string, rounds: number): Promise<WideRow> {
  const small = await measureSize(path, path.sizes[0], code, rounds);
  return { title: path.title, small, large: await measureSize(path, path.sizes[1], code, rounds) };
}
