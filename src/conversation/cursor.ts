import { TurnlogError } from "../common/error.ts";

/** How far a follower has got: the last stored event, and how many deltas it has of the reply that began at `epoch`. */
export interface Position {
  seq: number;
  epoch: number;
  deltas: number;
}

export function formatCursor({ seq, epoch, deltas }: Position): string {
  return deltas === 0 ? `${seq}` : `${seq}.${epoch}.${deltas}`;
}

/** Reads a cursor of a log that ends at `lastSeq`. */
export function parseCursor(cursor: string | number, lastSeq: number, field = "after"): Position {
  const match = /^(\d+)(?:\.(\d+)\.(\d+))?$/.exec(`${cursor}`.trim());
  if (!match)
    throw new TurnlogError("invalid_request", `${field}: expected a cursor from this conversation, or a seq.`);
  const position = { seq: Number(match[1]), epoch: Number(match[2] ?? 0), deltas: Number(match[3] ?? 0) };
  if (position.seq > lastSeq) {
    throw new TurnlogError("gone", `${field}: this cursor is past the end of the conversation. Load it again.`);
  }
  return position;
}
