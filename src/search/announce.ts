// Tells the model the names of the deferred tools. A conversation's first list follows the instructions, where
// conversations share the provider's cache of it. That text then stays as it is, and a change is told in a notice at the
// end of the history, which leaves the cache valid.

import { asNotice } from "../common/text.ts";
import type { Desc } from "../kernel/events/schema.ts";
import type { ModelMessage } from "../kernel/events/values.ts";
import { promptOf } from "../kernel/log/state.ts";
import type { Window } from "../kernel/log/window.ts";
import type { ReplyAttempt } from "../kernel/turn/model-call.ts";
import { isOversized, type NameList, namesIn, SEPARATOR } from "./names.ts";
import { RecentItems } from "./recent.ts";

type Listed = Desc<"ToolsListed">;

const CHANGE = "The tools that find_tools can find have changed.";
const NO_DIFFERENCE = `${CHANGE} They are again as your instructions list them.`;
/** How a notice of a change starts in the window. */
const NOTICE_START = asNotice(CHANGE).slice(0, asNotice(CHANGE).indexOf(CHANGE) + CHANGE.length);
/** The most characters that an isolate keeps of instructions with their lists. */
const MAX_CACHED_CHARS = 1_000_000;
/** What each entry weighs beside its text, which bounds the number of short ones. */
const ENTRY_CHARS = 5_000;

/**
 * Returns `messages` with the list of names and, if the tools have changed, a notice. Both are logged. `names` has all of
 * the step's deferred tools, including those that do not fit in `list`.
 */
export function announce(
  { turn, phase, fitted }: ReplyAttempt,
  messages: readonly ModelMessage[],
  list: NameList,
  names: ReadonlyMap<string, unknown>,
): ModelMessage[] {
  const userId = phase.user.id;
  let logged = turn.log.state.loaded.toolList;
  // Another user's turn must not show names that only the earlier user was given, even at the price of the cache.
  if (
    !logged ||
    isOversized(logged.content, list) ||
    (logged.userId !== userId && differenceFrom(logged, list, names))
  ) {
    logged = { type: "ToolsListed", content: list.content, userId };
    turn.append(logged);
  }
  const sent = withList(messages, logged);
  const content = noticeFor(differenceFrom(logged, list, names), fitted.window);
  if (content === undefined) return sent;
  fitted.change({ type: "Diagnostics", content });
  return [...sent, { role: "user", content: asNotice(content) }];
}

/** Requests with the same instructions and list share one system message, so that the message is encoded only once. */
const systemMessages = new RecentItems<{ prompt: string | null; list: string; message: ModelMessage }>(
  MAX_CACHED_CHARS,
  ({ message }) => message.content.length + ENTRY_CHARS,
);

function withList(messages: readonly ModelMessage[], toolList: Listed): ModelMessage[] {
  if (toolList.content === "") return [...messages];
  const prompt = messages[0]?.role === "system" ? messages[0].content : null;
  const { message } = systemMessages.findOrAdd(
    (known) => known.prompt === prompt && known.list === toolList.content,
    () => ({
      prompt,
      list: toolList.content,
      message: { role: "system", content: promptOf({ prompt, toolList }) ?? "" },
    }),
  );
  return messages.toSpliced(0, prompt === null ? 0 : 1, message);
}

/** The latest comparison for each logged list, since every step of a conversation asks for the same one. */
const differences = new WeakMap<Listed, { list: NameList; text: string | undefined }>();

/** How the step's tools differ from the `logged` list, or undefined if that list is still right. */
function differenceFrom(logged: Listed, list: NameList, names: ReadonlyMap<string, unknown>): string | undefined {
  if (logged.content === list.content) return undefined;
  const known = differences.get(logged);
  if (known?.list === list) return known.text;
  const before = new Set(namesIn(logged.content));
  const added = list.shown.filter((name) => !before.has(name));
  const gone = [...before].filter((name) => !names.has(name));
  const lines = [
    ...(added.length > 0 ? [`You also have: ${added.join(SEPARATOR)}`] : []),
    ...(gone.length > 0 ? [`You no longer have: ${gone.join(SEPARATOR)}`] : []),
  ];
  const heading = `${CHANGE} This replaces any earlier notice of that kind.`;
  const text = lines.length > 0 ? [heading, ...lines].join("\n") : undefined;
  differences.set(logged, { list, text });
  return text;
}

/**
 * The notice that the model needs, if the window's latest notice says something else. A notice holds the whole
 * difference, so it is simply given again after a pruning has removed it.
 */
function noticeFor(difference: string | undefined, { entries }: Window): string | undefined {
  const latest = entries.findLast(({ message }) => message.role === "user" && message.content.startsWith(NOTICE_START));
  const notice = difference ?? (latest && NO_DIFFERENCE);
  return notice === undefined || asNotice(notice) === latest?.message.content ? undefined : notice;
}
