import { onTestFinished } from "vitest";
import { unstable_readConfig } from "wrangler";
import { configured } from "../examples/configured.ts";
import { startWorker } from "../support/workerd.ts";

export const AUTH = { authorization: "Bearer token", "x-user-id": "user" };

/** The worker of the project's wrangler.toml. */
export function startShipped(vars: Record<string, unknown>, miniflare?: Record<string, unknown>) {
  const options = configured("wrangler.toml", vars);
  const { compatibility_flags: compatibilityFlags, images } = unstable_readConfig({ config: "wrangler.toml" });
  return startWorker({ ...options, miniflare: { ...options.miniflare, compatibilityFlags, images, ...miniflare } });
}

/** The same, for the length of one test. */
export async function useShipped(...settings: Parameters<typeof startShipped>) {
  const worker = await startShipped(...settings);
  onTestFinished(() => worker.close());
  return worker;
}
