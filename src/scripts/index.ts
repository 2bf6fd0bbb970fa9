// Scripts that a model writes to call tools and to work through data.
export { scripts } from "./bundle.ts";
export type { ScriptsOptions } from "./options.ts";
export type { ScriptLimits } from "./sandbox/index.ts";
