import { setTimeout } from "node:timers/promises";
import type { App, Turn } from "../app.ts";
import type { BySystem, Timing } from "../results.ts";
import type { Action, Workload } from "../workloads.ts";
import { eachApp, median, prepareRound, warmUp } from "./rounds.ts";

const LIGHT = { warmUpTurns: 40, pauseMs: 250 };

function rotated(apps: App[], round: number): App[] {
  const first = round % apps.length;
  return [...apps.slice(first), ...apps.slice(0, first)];
}

/**
 * CPU per turn and time to the first token. A round's figure is the mean of its turns, which keeps garbage collection
 * in; the result is the median of the rounds. The systems take turns, and each round another goes first.
 */
export async function measureCpu(apps: App[], workload: Workload, rounds: number): Promise<BySystem<Timing>> {
  const samples: { app: App; cpuMs: number; firstTokenMs: number[] }[] = [];
  for (const app of apps) await warmUp(app, workload);
  for (let round = 0; round < rounds; round++) {
    await eachApp(rotated(apps, round), workload, async (app) => {
      const actions = await prepareRound(app, workload);
      const before = app.workerd.cpuMs();
      const turns: Turn[] = [];
      for (const action of actions) {
        turns.push(...(await action()));
        await app.workerd.settle(5);
      }
      // Work that trails a turn, after the client has its reply, is part of the turn.
      await app.workerd.settle(50);
      const cpuMs = (app.workerd.cpuMs() - before) / (turns.length || workload.actionsPerRound);
      samples.push({ app, cpuMs, firstTokenMs: turns.map((turn) => turn.firstTokenMs) });
    });
  }
  const timings: BySystem<Timing> = {};
  for (const [app, own] of Map.groupBy(samples, (sample) => sample.app)) {
    const cpuMsByRound = own.map((sample) => sample.cpuMs);
    const firstTokenMs = median(own.flatMap((sample) => sample.firstTokenMs));
    timings[app.system.id] = { cpuMs: median(cpuMsByRound), cpuMsByRound, firstTokenMs };
  }
  return timings;
}

/**
 * CPU per turn in an isolate that is lightly used: V8 has seen 40 turns, and each turn follows a pause that lets the
 * processor's caches go cold. It is the mean, so the compiling that is still going on counts.
 */
export async function measureLightCpu(apps: App[], workload: Workload, rounds: number): Promise<BySystem<number>> {
  const cpuMs: BySystem<number> = {};
  for (const app of apps) {
    await app.warmUp(LIGHT.warmUpTurns);
    await (await workload.prepare(app, false))();
  }
  for (let round = 0; round < rounds; round++) {
    const actions = new Map<App, Action>();
    for (const app of rotated(apps, round)) actions.set(app, await workload.prepare(app, false));
    await setTimeout(LIGHT.pauseMs);
    for (const [{ workerd, system }, action] of actions) {
      const before = workerd.cpuMs();
      await action();
      await workerd.settle(20);
      cpuMs[system.id] = (cpuMs[system.id] ?? 0) + (workerd.cpuMs() - before) / rounds;
    }
  }
  return cpuMs;
}
