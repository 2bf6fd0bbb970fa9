import { MAX_TIMER_MS } from "../common/async.ts";
import type { Journal } from "../conversation/journal.ts";
import type { Definition } from "./definition/definition.ts";
import { Runner } from "./runner.ts";

interface MemoryOptions {
  journal: Journal;
  owner: string;
  conversationId: string;
  loadAgent(): Definition | Promise<Definition>;
  /** The runner is closed for good: make another, on an empty journal. */
  erased(): void;
}

/** Runs a conversation in this process. A timer stands in for the alarm, and nothing needs a watchdog. */
export function runInMemory({ erased, ...options }: MemoryOptions): Runner {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const arm = (): void => {
    if (timer !== undefined) clearTimeout(timer);
    const { nextAt } = runner.agenda;
    timer =
      nextAt === undefined || runner.log.closed.aborted
        ? undefined
        : setTimeout(ring, Math.min(nextAt - Date.now(), MAX_TIMER_MS));
  };
  const ring = (): void => {
    // Armed first: a timer can ring early, and what falls due in between is then caught by one or the other.
    arm();
    runner.advance();
  };
  const runner: Runner = new Runner({ ...options, committed: arm, waitUntil() {}, erase: async () => erased() });
  runner.log.closed.addEventListener("abort", arm);
  arm();
  return runner;
}
