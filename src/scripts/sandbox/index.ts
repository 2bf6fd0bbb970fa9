export { HostError, type Row, type ScriptHost } from "./host.ts";
export {
  limitFailure,
  resolveLimits,
  ScriptFailed,
  type ScriptFailure,
  type ScriptLimits,
} from "./limits.ts";
export { runScript } from "./run.ts";
