import type { Profiler, Runtime } from "node:inspector";
import { SourceMap, type SourceMapping } from "node:module";
import type { App } from "../app.ts";
import { inspect } from "../inspector.ts";
import type { Workload } from "../workloads.ts";
import { prepareRound, warmUp } from "./rounds.ts";

/** A function, and the share of the samples in which it was itself running. */
export interface SelfTime {
  name: string;
  share: number;
}

/** Profiles the measured part of a workload. Time in a native function is listed with the function that called it. */
export async function profile(app: App, workload: Workload, rounds: number, sourceMap: string): Promise<SelfTime[]> {
  const map = new SourceMap(JSON.parse(sourceMap));
  function describe({ functionName, url, lineNumber, columnNumber }: Runtime.CallFrame): string {
    const entry: Partial<SourceMapping> = url.endsWith("app.js") ? map.findEntry(lineNumber, columnNumber) : {};
    const place = entry.originalSource ? `${entry.originalSource}:${(entry.originalLine ?? 0) + 1}` : url;
    return `${functionName || (url ? "(anonymous)" : "(native code of the runtime)")} ${place}`.trim();
  }

  await warmUp(app, workload);
  const inspector = await inspect(app.workerd.inspectorUrl);
  await inspector("Profiler.enable");
  await inspector("Profiler.setSamplingInterval", { interval: 100 });
  const hits = new Map<string, number>();
  let total = 0;
  for (let round = 0; round < rounds; round++) {
    const actions = await prepareRound(app, workload);
    await inspector("Profiler.start");
    for (const action of actions) await action();
    const { nodes } = (await inspector<Profiler.StopReturnType>("Profiler.stop")).profile;
    const callers = new Map(nodes.flatMap((node) => (node.children ?? []).map((id) => [id, node.callFrame])));
    for (const { id, callFrame, hitCount = 0 } of nodes) {
      // These two are the time outside JavaScript, most of it spent waiting.
      if (callFrame.functionName === "(program)" || callFrame.functionName === "(idle)") continue;
      const caller = callFrame.url ? undefined : callers.get(id);
      const name = describe(callFrame) + (caller?.url ? `, from ${describe(caller)}` : "");
      hits.set(name, (hits.get(name) ?? 0) + hitCount);
      total += hitCount;
    }
  }
  return [...hits].map(([name, count]) => ({ name, share: count / total })).sort((a, b) => b.share - a.share);
}
