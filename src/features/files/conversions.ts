// Makes the files that a model reads in place of an original. Each is made once, and `FileConverted` records the outcome.

import { TurnlogError } from "../../common/error.ts";
import type { ConvertedFile, FileConverter, FileFacts } from "../../kernel/definition/converter.ts";
import type { Desc } from "../../kernel/events/schema.ts";
import { conversionKey } from "../../kernel/log/journal.ts";
import { descAt } from "../../kernel/log/read.ts";
import type { ReplyAttempt } from "../../kernel/turn/model-call.ts";
import { decoderFor } from "../../models/attachments.ts";
import { blocksOf, FileError } from "../../models/files.ts";

/** A conversion that kills the process would otherwise fail every later turn. */
const MAX_RESTARTS = 2;

export type Step = Pick<ReplyAttempt, "turn" | "phase">;
export type StoredFile = FileFacts & { fileId: string };
type Outcome = Pick<Desc<"FileConverted">, "result" | "reason">;

/** Converts `file`, or returns the earlier outcome. An empty outcome means that the original will do. */
export function converted(step: Step, file: StoredFile, converter: FileConverter): Promise<Outcome> {
  const { log, runtime } = step.turn;
  const { fileId, ...facts } = file;
  const open = async (): Promise<ReadableStream<Uint8Array>> => (await runtime.files.open(log.filesPath + fileId)).body;
  return once(step, fileId, converter.name, (signal) => converter.convert({ ...facts, open }, { signal }));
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
  const earlier = descAt(log, log.find(conversionKey(fileId, variantId)), "FileConverted");
  if (earlier) return earlier;
  const store = async ({ signal }: { signal: AbortSignal }): Promise<Outcome> => {
    try {
      const made = await make(signal);
      if (!made) return {};
      const result = await runtime.files.addConversion(fileId, made.mediaType, encoded(made, signal), phase.user);
      return { result };
    } catch (error) {
      signal.throwIfAborted();
      return { reason: reasonOf(error) };
    }
  };
  const finished =
    turn.state.restarts < MAX_RESTARTS ? await phase.runApart(agent.limits.toolTimeoutMs, store) : undefined;
  const outcome = finished ?? { reason: "Reading the file took too much time or memory." };
  turn.append({ type: "FileConverted", fileId, variantId, ...outcome });
  return outcome;
}

/** A fault of the conversation's own storage says nothing about the file, so it is thrown and not recorded. */
function reasonOf(error: unknown): string {
  if (error instanceof TurnlogError && error.code === "too_large")
    return "The converted file is larger than this conversation may store.";
  if (error instanceof TurnlogError && error.code === "invalid_request") return "The file has nothing to read.";
  if (error instanceof TurnlogError || error instanceof FileError) throw error;
  return error instanceof Error && error.message ? error.message : "The file could not be converted.";
}

async function* encoded({ data }: ConvertedFile, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  const encoder = new TextEncoder();
  for await (const piece of data) {
    signal.throwIfAborted();
    // A NUL would mark the stored file as binary.
    yield typeof piece === "string" ? encoder.encode(piece.replaceAll("\0", "")) : piece;
  }
}
