// What `#script-engine` is outside workerd.

import type { EngineBuild } from "./build.ts";

// The source is checked against Cloudflare's types, which have none of these three.
declare const process: { getBuiltinModule(name: "node:fs/promises"): { readFile(url: URL): Promise<Uint8Array> } };
declare const WebAssembly: { compile(bytes: Uint8Array): Promise<WebAssembly.Module> };
declare global {
  interface ImportMeta {
    url: string;
  }
}

async function compile(): Promise<WebAssembly.Module> {
  const { readFile } = process.getBuiltinModule("node:fs/promises");
  return WebAssembly.compile(await readFile(new URL("./asyncify.wasm", import.meta.url)));
}

let compiled: Promise<WebAssembly.Module> | undefined;

export const build: EngineBuild = {
  module: () => (compiled ??= compile()),
  imports: () => ({}),
  async drive(runJobs, pause) {
    for (;;) {
      const result = runJobs();
      if (result <= 0) return result;
      await pause();
    }
  },
};
