/// <reference path="./wasm.d.ts" />
// What `#script-engine` is on workerd, which compiles WebAssembly only from a static import.

import type { EngineBuild, RunJobs } from "./build.ts";
import compiled from "./jspi.wasm";

/** JavaScript Promise Integration, which Cloudflare's types do not have yet. */
declare const WebAssembly: {
  Suspending: new (wait: () => Promise<void>) => () => void;
  promising(run: RunJobs): () => Promise<number>;
};

export const build: EngineBuild = {
  module: () => compiled,
  imports: (pause) => ({ suspend: new WebAssembly.Suspending(pause) }),
  drive: (runJobs) => WebAssembly.promising(runJobs)(),
};
