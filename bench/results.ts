import { readFileSync } from "node:fs";
import { availableParallelism, cpus, release, totalmem, type } from "node:os";
import { URL } from "node:url";
import type { SystemId } from "./systems.ts";
import { compatibilityDate } from "./workerd.ts";
import type { Workload } from "./workloads.ts";

export type BySystem<Value> = Partial<Record<SystemId, Value>>;

export interface Timing {
  cpuMs: number;
  cpuMsByRound: number[];
  firstTokenMs: number;
}

/** What Cloudflare bills a turn for, CPU aside. */
export interface Usage {
  rowsWritten: number;
  /** The values bound to SQL statements that write. */
  bytesWritten: number;
  rowsRead: number;
  workerRequests: number;
  objectRequests: number;
  awakeMs: number;
}

/** Waits for storage in a turn of five read-only steps. */
export interface Waits {
  beforeModel: number;
  inTurn: number;
}

/** A conversation's input tokens, each weighted by its price. A plain one counts as 1. */
export interface TokenBill {
  title: string;
  target: number;
  least: number;
  /** By the caller's title. */
  billed: Record<string, number>;
}

export interface Crowd {
  conversations: number;
  complete: number;
  heapKbEach: number;
  residentKbEach: number;
}

export interface WorkloadResult extends Pick<Workload, "id" | "title" | "maxRows"> {
  timing: BySystem<Timing>;
  lightCpuMs: BySystem<number>;
  usage: BySystem<Usage>;
}

/** The content of `results.json` and `floor.json`. */
export interface Results {
  date: string;
  hardware: string;
  compatibilityDate: string;
  versions: Record<string, string>;
  workloads: WorkloadResult[];
  tokens: TokenBill[];
  waits: BySystem<Waits>;
  gzippedKb: BySystem<number>;
  cancelMs: BySystem<number | null>;
  crowd: BySystem<Crowd>;
}

/** Results that so far say only when, where and on what they are measured. */
export function emptyResults(): Results {
  const folders = [
    "..",
    ...["workerd", "hono", "zod", "openai", "@ai-sdk/anthropic"].map((name) => `../node_modules/${name}`),
    ...["agents", "agents-next", "@cloudflare/ai-chat", "ai", "@ai-sdk/openai"].map((name) => `node_modules/${name}`),
  ];
  const versions: Record<string, string> = { node: process.versions.node };
  for (const folder of folders) {
    const { name, version } = JSON.parse(readFileSync(new URL(`${folder}/package.json`, import.meta.url), "utf8"));
    versions[folder.split("node_modules/")[1] ?? name] = version;
  }
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return {
    date: new Date().toISOString().slice(0, 10),
    hardware: `${cpus()[0]?.model}, ${availableParallelism()} cores, ${memory}, ${type()} ${release()}`,
    compatibilityDate,
    versions,
    workloads: [],
    tokens: [],
    waits: {},
    gzippedKb: {},
    cancelMs: {},
    crowd: {},
  };
}
