// The files that a handler attaches to its result.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { MAX_ATTACHMENTS } from "../../common/limits.ts";
import { FileInput } from "../events/inputs.ts";
import { parsePart } from "../events/parse.ts";
import type { Attachment, NewFile } from "../events/values.ts";
import type { Phase } from "../phase/phase.ts";
import type { Turn } from "../turn/turn.ts";
import type { Outcome } from "./call.ts";
import type { Plan } from "./plan.ts";

export async function storeFile(
  { runtime }: Turn,
  { user }: Phase,
  file: NewFile | Attachment,
  earlier: number,
): Promise<Attachment> {
  if (earlier >= MAX_ATTACHMENTS) throw new TurnlogError("too_large", `A result has at most ${MAX_ATTACHMENTS} files.`);
  const { mediaType, name } = parsePart(FileInput, { mediaType: file.mediaType, name: file.name });
  if ("data" in file) return runtime.files.add({ ...file, mediaType, name }, user);
  const [stored = file] = await runtime.files.move(runtime.files.check([{ ...file, mediaType }], user), user);
  return stored;
}

/** The tool has done its work, so its result stands even if a file is refused. The model is told about that file. */
export async function withFiles(
  turn: Turn,
  result: unknown,
  attaching: Promise<Attachment>[],
  extras: Plan["extras"],
): Promise<Outcome> {
  const kept: Attachment[] = [];
  for (const stored of attaching) {
    const refused = await refusalOr(async () => {
      turn.runtime.files.assertSendable([...kept, await stored]);
      kept.push(await stored);
    });
    if (refused) extras.refusals = `${extras.refusals ?? ""}\n[Not attached: ${refused.message}]`;
  }
  if (kept.length > 0) extras.attachments = kept;
  return { result };
}
