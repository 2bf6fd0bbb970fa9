// Makes the files that a model reads in place of an original. Each is made once. `FileConverted` records the outcome,
// and a failure is never final.

import { TurnlogError } from "../../common/error.ts";
import type { ConvertedFile, FileConverter, FileFacts } from "../../kernel/definition/converter.ts";
import type { Desc } from "../../kernel/events/schema.ts";
import { readEvent } from "../../kernel/log/format.ts";
import { conversionKey } from "../../kernel/log/journal.ts";
import type { ReplyAttempt } from "../../kernel/turn/model-call.ts";
import { decoderFor } from "../../models/attachments.ts";
import { blocksOf, FileError } from "../../models/files.ts";
import { isRefusal } from "./converters.ts";

/** After this many restarts a step converts nothing, so that several files which each kill the process fail no turn. */
const MAX_RESTARTS = 3;
/** A file that a converter has refused is tried again after this long, because a deploy may have changed the converter. */
const REFUSED_MS = 24 * 60 * 60 * 1_000;
/** The wait after the second time-out or crash. There is none after the first, and the later ones grow. */
const BACK_OFF_MS = 10 * 60 * 1_000;
const NOT_CONVERTED = "The file could not be converted.";
const TOO_COSTLY = "Reading the file took too much time or memory.";

export type Step = Pick<ReplyAttempt, "turn" | "phase">;
export type StoredFile = FileFacts & { fileId: string };
type Outcome = Pick<Desc<"FileConverted">, "result" | "reason" | "retryAt">;

/**
 * Converts `file`, or returns the earlier outcome. An empty outcome means that `file` will do. If `file` is itself a
 * conversion, `originalId` is the file that it was made from.
 */
export function converted(
  step: Step,
  file: StoredFile,
  converter: FileConverter,
  originalId = file.fileId,
): Promise<Outcome> {
  const { log, runtime } = step.turn;
  const { fileId, ...facts } = file;
  const open = async (): Promise<ReadableStream<Uint8Array>> => (await runtime.files.open(log.filesPath + fileId)).body;
  return once(step, originalId, converter.name, (signal) => converter.convert({ ...facts, open }, { signal }));
}

/** Stores the first `bytes` of `text`, which is the file `originalId` or its conversion, as a file of its own. */
export function startOf(step: Step, originalId: string, text: StoredFile, bytes: number): Promise<Outcome> {
  async function* pieces(): AsyncGenerator<string> {
    const start = await readStart(step, text, bytes);
    yield `[This is only the first ${start.length} characters. The whole text has ${text.size} bytes.]\n`;
    yield start;
    yield "\n[The rest of the file is not shown.]";
  }
  const variantId = `start:${text.fileId}:${bytes}`;
  return once(step, originalId, variantId, async () => ({ mediaType: "text/plain", data: pieces() }));
}

/** Decodes up to `bytes` of a text file. The text ends with a whole line, unless that would lose over half of it. */
export async function readStart({ turn }: Step, { fileId }: StoredFile, bytes: number): Promise<string> {
  const { body, ...file } = await turn.runtime.files.open(turn.log.filesPath + fileId);
  for await (const block of blocksOf(file, async () => body, turn.life.signal, bytes)) {
    const text = decoderFor(file.mediaType, block).decode(block, { stream: true });
    const lineEnd = text.lastIndexOf("\n");
    return lineEnd > text.length / 2 ? text.slice(0, lineEnd) : text;
  }
  return "";
}

async function once(
  { turn, phase }: Step,
  fileId: string,
  variantId: string,
  make: (signal: AbortSignal) => Promise<ConvertedFile | undefined>,
): Promise<Outcome> {
  const { log, runtime, agent } = turn;
  const event = readEvent(log, log.find(conversionKey(fileId, variantId)) ?? 0);
  const earlier = event?.desc.type === "FileConverted" ? event.desc : undefined;
  if (earlier && (!earlier.reason || event?.turn === turn.id || Date.now() < (earlier.retryAt ?? 0))) return earlier;
  const failures = (earlier?.failures ?? 0) + 1;
  const record = (outcome: Outcome): Outcome => {
    turn.append({ type: "FileConverted", fileId, variantId, ...outcome, ...(outcome.reason && { failures }) });
    return outcome;
  };
  const backedOff = (reason: string): Outcome => ({
    reason,
    retryAt: Date.now() + Math.min(REFUSED_MS, (failures - 1) ** 2 * BACK_OFF_MS),
  });
  if (turn.state.restarts >= MAX_RESTARTS) return { reason: TOO_COSTLY };
  // This file may be what killed the process. If it does so again, the failure is already stored.
  if (turn.state.restarts > 0) {
    record(backedOff(TOO_COSTLY));
    await turn.commit();
  }
  const finished = await phase.runApart(agent.limits.toolTimeoutMs, async ({ signal }): Promise<Outcome> => {
    /** The converter's error, as opposed to the store's. */
    let thrown: Error | undefined;
    const note = (error: unknown): never => {
      if (error instanceof Error) thrown = error;
      throw error;
    };
    try {
      const made = await make(signal).catch(note);
      if (!made) return {};
      const chunks = encoded(made, signal, note);
      return { result: await runtime.files.addConversion(fileId, made.mediaType, chunks, phase.user) };
    } catch (error) {
      signal.throwIfAborted();
      if (!thrown) return backedOff(whyNotStored(error));
      // A fault in reading the original says nothing about the file, so it is thrown and not recorded.
      if (thrown instanceof TurnlogError || thrown instanceof FileError) throw thrown;
      const retryAt = isRefusal(thrown) ? Date.now() + REFUSED_MS : undefined;
      return { reason: thrown.message || NOT_CONVERTED, retryAt };
    }
  });
  return record(finished ?? backedOff(TOO_COSTLY));
}

/** The store's own message may be about the deployment, so users do not get it. */
function whyNotStored(error: unknown): string {
  const code = error instanceof TurnlogError && error.code;
  if (code === "too_large") return "The converted file is larger than this conversation may store.";
  return code === "invalid_request" ? "The file has nothing to read." : NOT_CONVERTED;
}

async function* encoded(
  { data }: ConvertedFile,
  signal: AbortSignal,
  onError: (error: unknown) => never,
): AsyncGenerator<Uint8Array> {
  const encoder = new TextEncoder();
  try {
    for await (const piece of data) {
      signal.throwIfAborted();
      // A NUL would mark the stored file as binary.
      yield typeof piece === "string" ? encoder.encode(piece.replaceAll("\0", "")) : piece;
    }
  } catch (error) {
    onError(error);
  }
}
