import assert from "node:assert/strict";
import { App } from "../app.ts";
import { median } from "../measure/rounds.ts";
import { systems } from "../systems.ts";
import type { Path } from "./paths.ts";

const ISOLATE_MB = 128;

interface Figures {
  size: number;
  /** Missing if the path failed. */
  cpuMs?: number;
  others: Record<string, number>;
}

/** One path at its two sizes. */
export interface WideRow {
  title: string;
  small: Figures;
  large: Figures;
}

async function measureIn(app: App, path: Path, size: number, rounds: number): Promise<Figures> {
  await app.warmUp();
  const residentKb = app.workerd.residentKb();
  const others = (await path.figures?.(app, size)) ?? {};
  const cpuMs = (): number => (path.inClient ? performance.now() : app.workerd.cpuMs());
  const samples: number[] = [];
  // A round before the others warms the path up.
  while (samples.length < (path.once ? 1 : 1 + rounds)) {
    const action = await path.prepare(app, size);
    await app.workerd.settle(30);
    const before = cpuMs();
    const startedAt = performance.now();
    await action();
    if (path.once) others[`ms on the clock for ${path.title}`] = performance.now() - startedAt;
    if (!path.inClient) await app.workerd.settle(50);
    samples.push(cpuMs() - before);
  }
  if (path.once) others[`peak growth, MB, of ${path.title}`] = (app.workerd.residentKb("peak") - residentKb) / 1024;
  return { size, cpuMs: median(samples.slice(-rounds)), others };
}

/** The median CPU of a path at each size, each in a fresh process. A failure fails the run, after the other paths. */
export async function measurePath(path: Path, code: string, rounds: number): Promise<WideRow> {
  const measureSize = async (size: number): Promise<Figures> => {
    const system = systems.find(({ id }) => id === "turnlog");
    assert(system);
    const options = { code, inspector: path.figures !== undefined, metered: path.metered, heapMb: ISOLATE_MB };
    const app = await new App(system).start(options);
    try {
      return await measureIn(app, path, size, rounds);
    } catch (error) {
      console.error(`${path.id} failed at ${size}:`, error);
      process.exitCode = 1;
      return { size, others: {} };
    } finally {
      app.workerd.stop();
    }
  };
  return { title: path.title, small: await measureSize(path.sizes[0]), large: await measureSize(path.sizes[1]) };
}
