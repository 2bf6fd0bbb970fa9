// Applies edits to a whole log, for the commit that rewrites it.

import { isRecord } from "../../common/json.ts";
import { apply, type Reducer } from "./fold.ts";
import { type Edit, EditedCommits } from "./format.ts";
import { type Commits, FORMAT_VERSION, type Rewritten, type Stored } from "./journal.ts";
import { eventsAfter } from "./read.ts";
import { emptyState, type State } from "./state.ts";

interface FoldedLog {
  journal: Commits;
  filesPath: string;
  state: State;
  reducers: readonly Reducer[];
}

/**
 * Folds the log again as `edits` leave it, and returns the new texts of its last commit and of the earlier ones. The
 * last commit is not in the journal yet: `text` is its text, and `count` the number of its events.
 */
export function applyEdits(
  { journal, filesPath, state, reducers }: FoldedLog,
  edits: Edit[],
  text: string,
  count: number,
): { text: string; rewritten: Iterable<Rewritten> } {
  const lastSeq = state.seq;
  const last = { version: FORMAT_VERSION, text };
  const commitAt = (seq: number): Stored | undefined => (seq > lastSeq - count ? last : journal.commitAt(seq));
  const edited = new EditedCommits({ filesPath, commitAt }, (event) =>
    edits.reduce((desc, edit) => edit({ ...event, desc }), event.desc),
  );
  const folded = emptyState();
  for (const event of eventsAfter(edited, 0, lastSeq)) apply(folded, event, edited, reducers);
  // A running turn holds parts of the state, and can go on with those that have not changed.
  for (const part of Object.keys({ ...state, ...folded })) {
    const value: unknown = Reflect.get(folded, part);
    if (!isSameJson(Reflect.get(state, part), value)) Reflect.set(state, part, value);
  }
  return { text: edited.textAt(lastSeq), rewritten: edited.changesBefore(lastSeq) };
}

/** Whether two values have the same JSON, in any order of keys. A window is too large to compare as text. */
function isSameJson(a: unknown, b: unknown): boolean {
  if (Array.isArray(a) && Array.isArray(b))
    return a.length === b.length && a.every((item, index) => isSameJson(item, b[index]));
  if (isRecord(a) && isRecord(b)) return Object.keys({ ...a, ...b }).every((key) => isSameJson(a[key], b[key]));
  return a === b;
}
