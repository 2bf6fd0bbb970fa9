/** Runs QuickJS's jobs. Gives 0 when none is left, -1 when one threw, and 1 when Asyncify has paused one. */
export type RunJobs = () => number;

/** One of the two builds of QuickJS that scripts/build-engine.js makes, and the way in which that build pauses. */
export interface EngineBuild {
  module(): WebAssembly.Module | Promise<WebAssembly.Module>;
  /** The imports that only this build has. */
  imports(pause: () => Promise<void>): Record<string, () => unknown>;
  /** Calls `runJobs`, and awaits `pause` whenever the engine pauses. Gives 0 or -1. */
  drive(runJobs: RunJobs, pause: () => Promise<void>): Promise<number>;
}
