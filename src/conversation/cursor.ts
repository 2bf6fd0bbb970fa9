import { TurnlogError } from "../common/error.ts";
import type { State } from "./state.ts";

/** How far a follower has got: the last stored event, and how many deltas it has of the reply that began at `epoch`. */
export interface Position {
  seq: number;
  epoch: number;
  deltas: number;
}

/** `seq`, then the deltas if there are any, then the log's mark. A bare `seq` has neither. */
const CURSOR = /^(\d+)(?:\.(\d+)\.(\d+))?(?:-([0-9a-f]+))?$/;

export function formatCursor(
  { mark }: State,
  { seq, epoch, deltas }: Pick<Position, "seq"> & Partial<Position>,
): string {
  return `${seq}${deltas ? `.${epoch}.${deltas}` : ""}${mark && `-${mark}`}`;
}

/** Reads a cursor. With `log`, it must be a place in that one. */
export function parseCursor(cursor: string | number, log: State | undefined, field = "after"): Position {
  const [, seq, epoch = 0, deltas = 0, mark] = CURSOR.exec(`${cursor}`.trim()) ?? [];
  if (seq === undefined)
    throw new TurnlogError("invalid_request", `${field}: expected a cursor from this conversation, or a seq.`);
  if (log && (Number(seq) > log.seq || (mark ?? log.mark) !== log.mark)) {
    throw new TurnlogError(
      "gone",
      `${field}: this cursor is past the end of the conversation, or from before it was erased. Load it again.`,
    );
  }
  return { seq: Number(seq), epoch: Number(epoch), deltas: Number(deltas) };
}
