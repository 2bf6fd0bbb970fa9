import type { Context } from "../../kernel/definition/context.ts";
import { type Attachment, isRemote } from "../../kernel/events/values.ts";
import { isImage, isText, textOfBytes } from "../../models/attachments.ts";

/** The whole text of a text file or of a converted document. */
export async function textOf(context: Context, file: Attachment): Promise<string | undefined> {
  if (isRemote(file.url) || (isImage(file) && !isText(file))) return undefined;
  const blob = await context.readFile(file, { converted: true });
  return isText({ ...file, mediaType: blob.type }) ? textOfBytes(blob.type, await blob.bytes()) : undefined;
}
