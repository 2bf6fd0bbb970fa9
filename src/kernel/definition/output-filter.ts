import type { Desc } from "../events/schema.ts";
import type { DeltaStream } from "../log/feed.ts";

/** `json` is text that is meant to be JSON. It may have prose around it, or be malformed. */
export type TextFormat = "plain" | "json";

/** Filters one text. The total output does not depend on how the text is split into pieces. */
export interface FilterStream {
  /** Takes the next piece, and returns the text that can be shown now. */
  push(piece: string): string;
  /** Returns the text that was held back. If the text `isCut` off, a possible start of a match is dropped. */
  end(isCut: boolean): string;
}

/** Receives a reply's deltas. Only the first call of `end` counts. */
export interface Deltas extends Pick<DeltaStream, "add"> {
  /** Adds the text that the output filter was holding back. */
  end?(isCut: boolean): void;
}

/**
 * Changes a reply's text and reasoning after all hooks, both as they stream and as they are stored. `format` is that of
 * the reply's text, and `isCut` means that the model did not finish the reply. `outputGuardrail` installs one.
 */
export interface OutputFilter {
  stream(format: TextFormat): FilterStream;
  text(text: string, format: TextFormat, isCut: boolean): string;
  /** Returns a receiver that filters deltas and passes them to `next`. */
  deltas(next: Deltas, format: TextFormat): Deltas;
  reply(reply: Desc<"AssistantMessage">, format: TextFormat, isCut: boolean): Desc<"AssistantMessage">;
}
