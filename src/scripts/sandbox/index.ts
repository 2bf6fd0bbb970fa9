export { HostError, type Row, type ScriptHost, type TakeOutcome } from "./host.ts";
export {
  DEFAULT_LIMITS,
  type LimitName,
  limitFailure,
  resolveLimits,
  ScriptFailed,
  type ScriptFailure,
  type ScriptLimits,
} from "./limits.ts";
export { runScript, type ScriptOptions, type ScriptOutcome } from "./run.ts";
