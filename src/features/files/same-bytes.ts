import type { Attachment } from "../../kernel/events/values.ts";
import type { Files } from "../../kernel/files.ts";
import { blocksOf } from "../../models/files.ts";

/** Compares two stored files of the same size, one block at a time. */
export async function haveSameBytes(first: Attachment, second: Attachment, { openFile }: Files): Promise<boolean> {
  const others = blocksOf(second, openFile);
  try {
    for await (const block of blocksOf(first, openFile)) {
      const { value: other } = await others.next();
      for (let at = 0; at < block.length; at++) if (block[at] !== other?.[at]) return false;
    }
    return true;
  } finally {
    await others.return();
  }
}
