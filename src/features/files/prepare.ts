// Decides what the model gets for each stored file: the file, a conversion, a preview, the start of its text, or a line
// that says why not. `FilesPrepared` stores the decision, so the window, its token count and past requests all follow from
// the log.

import { TurnlogError } from "../../common/error.ts";
import { canonicalText } from "../../common/json.ts";
import { budgetOf } from "../../kernel/definition/definition.ts";
import type { Desc, FileView } from "../../kernel/events/schema.ts";
import { attachmentsOf, fileIdOf, isStored, type ModelMessage } from "../../kernel/events/values.ts";
import type { Entry } from "../../kernel/log/entry.ts";
import { fairShare } from "../../kernel/log/pruning.ts";
import type { ReplyMiddleware, ReplyStep } from "../../kernel/turn/model-call.ts";
import { bareType, isImage, isText, nameOf, takesType } from "../../models/attachments.ts";
import { FileError } from "../../models/files.ts";
import { converted, readStart, type StoredFile, startOf } from "./conversions.ts";

/** The longest side of an image that all the large providers accept. */
const MAX_IMAGE_PIXELS = 8_000;
/** The share of the free context that one message may take. The rest allows for an error in the estimate. */
const MESSAGE_SHARE = 0.9;
/** The starts of one message's texts take about a fifth of the context, so tools and later turns have room. */
const START_BYTES_PER_BUDGET_TOKEN = 0.5;
const MAX_START_BYTES = 64 * 1024;
const MIN_START_BYTES = 64;
const SAMPLE_BYTES = 32 * 1024;
const TOO_LONG = "The file is too long for the model, which has read only its start.";

type InspectedFile = StoredFile & { locked?: boolean; damaged?: boolean };

/** One attachment, and the file that the model would read for it. */
interface Choice {
  view: FileView;
  read?: StoredFile;
  /** Why a conversion failed. A later turn may try that conversion again. */
  failure?: string;
}

/** The model and the budget for which each message was last checked, so that a step reads no file again. */
const checkedFor = new WeakMap<ModelMessage, string>();

export const listUnreadFiles: ReplyMiddleware = (attempt, next) => {
  const without = attempt.fitted.window.entries.flatMap(unreadFiles);
  return next(without.length > 0 ? { ...attempt, without } : attempt);
};

export async function prepareFiles(step: ReplyStep): Promise<void> {
  const { turn, setup, settings } = step;
  const { name, fileTypes } = step.model;
  const key = `${name} ${fileTypes} ${budgetOf(setup.model, settings)}`;
  const turnKey = `${key} ${turn.id}`;
  const unchecked = turn.log.state.window.entries.filter(
    ({ message }) => attachmentsOf(message).length > 0 && ![key, turnKey].includes(checkedFor.get(message) ?? ""),
  );
  for (const entry of unchecked) {
    const choices = await choicesOf(step, entry).catch(unlessLost);
    const files = choices?.map(({ view }) => view).filter(({ sent, cause }) => sent || cause);
    turn.life.check();
    if (files && canonicalText(files) !== canonicalText(entry.views ?? []))
      turn.append({ type: "FilesPrepared", id: entry.id, files });
    else checkedFor.set(entry.message, choices?.some(({ failure }) => failure) ? turnKey : key);
  }
}

/** Recovery deals with a file that storage has lost, when the request opens that file. */
function unlessLost(error: unknown): undefined {
  const cause = error instanceof FileError ? error.cause : error;
  if (!(cause instanceof TurnlogError && cause.code === "not_found")) throw error;
}

async function choicesOf(step: ReplyStep, { message, originals = attachmentsOf(message) }: Entry): Promise<Choice[]> {
  const { turn, setup, settings } = step;
  const budget = budgetOf(setup.model, settings);
  const room = (budget - setup.fixedTokens) * MESSAGE_SHARE - turn.agent.countTokens(message.content);
  // An old log's `Pruned` event may have removed one of the files, and the indexes then no longer match.
  if (originals.length !== attachmentsOf(message).length) return [];
  const choices: Choice[] = [];
  for (const [index, file] of originals.entries()) {
    const facts = isStored(file) && file.forModel !== false ? turn.runtime.files.describe(file.url) : undefined;
    if (!facts) continue;
    const choice = await choose(step, { ...facts, fileId: fileIdOf(file) }, index, room);
    choices.push(await withPreview(step, choice, nameOf(file)));
  }
  await cutLongTexts(step, choices, room, budget);
  return choices;
}

async function choose(step: ReplyStep, file: InspectedFile, index: number, room: number): Promise<Choice> {
  const { model } = step;
  const view = { index, fileId: file.fileId };
  const problem = problemOf(step, file, room);
  const converter = [...step.turn.agent.converters.values()].find((one) =>
    one.takes(file, { model, isReadable: problem === undefined }),
  );
  const { result, reason } = converter ? await converted(step, file, converter) : {};
  if (result && !problemOf(step, result, room)) return { view: { ...view, sent: result }, read: result };
  if (problem === undefined) return { view, read: file, failure: reason };
  return { view: { ...view, cause: "file_unreadable", reason: reason ?? problem }, failure: reason };
}

/** Replaces a text with its preview, if a bundle makes one. */
async function withPreview(step: ReplyStep, choice: Choice, name: string): Promise<Choice> {
  const { view, read } = choice;
  const converter = step.turn.agent.previews.ofText;
  if (!read || !converter?.takes(read, { model: step.model, isReadable: true })) return choice;
  const { result, reason } = await converted(step, { ...read, name }, converter, view.fileId);
  return result ? { view: { ...view, sent: result }, read: result } : { ...choice, failure: choice.failure ?? reason };
}

/** Why the model cannot be sent `file`, in words for a person. */
function problemOf(step: ReplyStep, file: InspectedFile, room: number): string | undefined {
  const { mediaType, width = 0, height = 0, locked, damaged } = file;
  if (isText({ mediaType, url: "" })) return undefined;
  if (!takesType(step.model, mediaType)) return `The model cannot read files of the type ${bareType(mediaType)}.`;
  if (damaged) return "The file is incomplete, or is not what its name says. Save it again, and send the new copy.";
  if (locked) return "The file is locked with a password. Send a copy without the password.";
  if (Math.max(width, height) > MAX_IMAGE_PIXELS)
    return `The image has ${width} by ${height} pixels, and the most for a side is ${MAX_IMAGE_PIXELS}. Send a smaller copy.`;
  const isTooLarge = !isImage({ mediaType, url: "" }) && estimatedTokens(step, file) > room;
  return isTooLarge ? "The file is too large for the model's context." : undefined;
}

function estimatedTokens({ turn }: ReplyStep, { mediaType, size }: StoredFile): number {
  return turn.agent.tokensOf({ role: "user", content: "", attachments: [{ mediaType, size, url: "" }] });
}

/** If the message's files do not fit in `room` tokens together, replaces the longest texts with their starts. */
async function cutLongTexts(step: ReplyStep, choices: Choice[], room: number, budget: number): Promise<void> {
  const texts: { choice: Choice; read: StoredFile; tokens: number }[] = [];
  let free = room;
  for (const choice of choices) {
    const { read } = choice;
    if (read && isText({ ...read, url: "" })) texts.push({ choice, read, tokens: estimatedTokens(step, read) });
    else if (read) free -= estimatedTokens(step, read);
  }
  // A token has at least one byte, so texts this short need not be read.
  if (texts.reduce((sum, { read }) => sum + read.size, 0) <= free) return;
  // A table of numbers has twice the tokens that its size suggests.
  for (const text of texts) {
    const sample = await readStart(step, text.read, SAMPLE_BYTES);
    const scale = Math.max(1, text.read.size / SAMPLE_BYTES);
    text.tokens = Math.max(text.tokens, step.turn.agent.countTokens(sample) * scale);
  }
  const lengths = texts.map(({ tokens }) => tokens);
  const maxTokens = fairShare(lengths, free / lengths.reduce((sum, tokens) => sum + tokens, 0));
  const long = texts.filter(({ tokens }) => tokens > maxTokens);
  const shared = Math.min(MAX_START_BYTES, budget * START_BYTES_PER_BUDGET_TOKEN) / long.length;
  const bytes = Math.floor(Math.max(MIN_START_BYTES, Math.min(shared, maxTokens)));
  for (const { choice, read } of long.filter((text) => text.read.size > bytes)) {
    const { result: sent, reason } = await startOf(step, choice.view.fileId, read, bytes);
    Object.assign(choice.view, { sent, cause: sent ? "file_too_long" : "file_unreadable", reason: reason ?? TOO_LONG });
    choice.failure ??= reason;
  }
}

/** The files of `entry` that the model cannot read in full, in the form in which a reply lists them. */
function unreadFiles({ id, message, originals, views }: Entry): Desc<"Pruned">[] {
  if (!views || attachmentsOf(message).length === 0) return [];
  return views.flatMap(({ index, cause, reason }): Desc<"Pruned">[] =>
    cause ? [{ type: "Pruned", id, part: "file", index, name: originals?.[index]?.name, cause, reason }] : [],
  );
}
