import type { Context } from "../../kernel/definition/context.ts";
import { type Attachment, isStored } from "../../kernel/events/values.ts";
import { attachmentText, isText, textOfBytes } from "../../models/attachments.ts";

/** Whether the file is text, or of a kind that a converter could have made text of. */
export function mayHaveText(file: Attachment): boolean {
  return isText(file) || !/^(?:image|audio|video)\//i.test(file.mediaType);
}

/** The whole text of a text file or of a converted document. */
export async function textOf(context: Context, file: Attachment): Promise<string | undefined> {
  if (!isStored(file)) return attachmentText(file);
  if (!mayHaveText(file)) return undefined;
  const blob = await context.readFile(file, { converted: true });
  return isText({ ...file, mediaType: blob.type }) ? textOfBytes(blob.type, await blob.bytes()) : undefined;
}
