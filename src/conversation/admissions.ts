import { abortable } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { digest } from "../common/json.ts";
import { eventsAfter, turnKey } from "../log/history.ts";
import type { Log } from "../log/log.ts";
import type { Queued } from "../log/state.ts";

/** A command that may start a turn, from its arrival until it is stored or refused. */
export interface Admission {
  readonly id: string;
  /** Whether a cancel that names no turn applies to it. */
  readonly due: boolean;
  /** Set by a cancel. The command is then stored as cancelled, without waiting for user code. */
  cancelled: boolean;
  /** Stops the user code that the command is waiting for, if any. */
  interrupt?: () => void;
  /** Called when a cancel closes the calls that wait. */
  callsClosed?: () => void;
}

/** Lets commands that may start a turn run one at a time, in order of arrival. A cancel does not pass through here. */
export class Admissions {
  readonly open = new Set<Admission>();
  /** The steering messages and notices that have arrived and are not yet in the queue. */
  readonly external = new Set<Promise<void>>();
  readonly #log: Log;
  /** Notices have a line of their own, so that `onUserMessage` can await one. */
  readonly #last = { messages: Promise.resolve(), notices: Promise.resolve() };

  constructor(log: Log) {
    this.#log = log;
  }

  run<T>(admission: Admission, kind: Queued["kind"], work: () => Promise<T>): Promise<T> {
    const line = kind === "diagnostics" ? "notices" : "messages";
    const result = this.#last[line].then(() => abortable(work(), this.#log.closed));
    const done = (): void => {
      this.open.delete(admission);
      this.external.delete(settled);
    };
    const settled = result.then(done, done);
    this.#last[line] = settled;
    this.open.add(admission);
    if (kind !== "turn") this.external.add(settled);
    return result;
  }
}

/** Whether a command with this id is already in the log, and the digest to store if it is not. */
export async function judgeRepeat(log: Log, id: string, body: unknown): Promise<{ repeat: boolean; digest: string }> {
  const bodyDigest = await digest(body);
  const seq = log.find(turnKey(id));
  if (seq === undefined) return { repeat: false, digest: bodyDigest };
  void log.commit();
  for (const { desc } of eventsAfter(log.journal, seq - 1)) {
    if (desc.type !== "MessageQueued" && desc.type !== "PreConversation") continue;
    if (desc.digest === bodyDigest) return { repeat: true, digest: bodyDigest };
    break;
  }
  throw idConflict();
}

/** Call it in the tick that stages `id`: a notice or a schedule may have taken the id since it was judged. */
export function assertUnused(log: Log, id: string): void {
  if (log.find(turnKey(id)) !== undefined) throw idConflict();
}

function idConflict(): TurnlogError {
  return new TurnlogError("conflict", "id: this id was already used with another body. Send a new id.");
}
