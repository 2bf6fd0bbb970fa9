import { globSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { unstable_readConfig } from "wrangler";
import type { WorkerOptions } from "../support/workerd.ts";

/** The worker that a wrangler.toml describes, so that a mistake in that file fails the tests too. */
export function configured(path: string, vars: Record<string, unknown>): WorkerOptions {
  const config = unstable_readConfig({ config: fileURLToPath(new URL(`../../${path}`, import.meta.url)) });
  const objects = config.durable_objects.bindings.map(({ name, class_name: className }) => [
    name,
    { className, useSQLite: config.exports[className]?.storage === "sqlite" },
  ]);
  const cwd = dirname(`${config.main}`);
  const globs = config.rules.flatMap(({ type, globs }) =>
    config.find_additional_modules && type === "Data" ? globs : [],
  );
  const names = globSync(globs, { cwd }).filter((name) => statSync(join(cwd, name)).isFile());
  return {
    dataFiles: names.map((name) => [name, join(cwd, name)]),
    entry: `${config.main}`,
    vars: { ...config.vars, ...vars },
    miniflare: {
      compatibilityDate: config.compatibility_date,
      durableObjects: Object.fromEntries(objects),
      d1Databases: config.d1_databases.map(({ binding }) => binding),
      ratelimits: Object.fromEntries(config.ratelimits.map(({ name, ...limit }) => [name, limit])),
    },
  };
}
