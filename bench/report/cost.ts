import type { Usage } from "../results.ts";
import type { SystemId } from "../systems.ts";

/** Dollars per million on the paid plan, past the monthly allowances. */
const prices = {
  workerRequests: 0.3,
  workerCpuMs: 0.02,
  objectRequests: 0.15,
  gbSeconds: 12.5,
  rowsWritten: 1,
  rowsRead: 0.001,
};
const objectGb = 0.128;

/**
 * Dollars for a million turns, stored data aside. Only a Worker's CPU is billed, not an object's, and one process
 * cannot tell them apart. So a system whose reply passes through its Worker is charged for all of its CPU, an upper
 * bound, and the Agents SDK's two, whose sockets go straight to the object, for none.
 */
export function costOfMillion(system: SystemId, usage: Usage, cpuMs: number): number {
  return (
    usage.workerRequests * prices.workerRequests +
    (system === "agents" || system === "think" ? 0 : cpuMs) * prices.workerCpuMs +
    usage.objectRequests * prices.objectRequests +
    (usage.awakeMs / 1000) * objectGb * prices.gbSeconds +
    usage.rowsWritten * prices.rowsWritten +
    usage.rowsRead * prices.rowsRead
  );
}
