// The caller's side of a fork: it reads the source a page at a time, and writes each page to the copy.

import * as z from "zod";
import { describeLimit } from "../../common/amounts.ts";
import { ignoring, TurnlogError } from "../../common/error.ts";
import { GENERATED_SUFFIX } from "../../common/fork-id.ts";
import { digest } from "../../common/json.ts";
import { HTTP_LIMITS } from "../../common/limits.ts";
import { fileIdOf, type User } from "../../kernel/events/values.ts";
import type { Link } from "../link.ts";

export const ForkInput = z.strictObject({ id: z.string().optional(), messageId: z.string().optional() });
/** `id` is the new conversation's id. The fork ends with the turn of `messageId`, by default the last turn that has ended. */
export type ForkInput = z.infer<typeof ForkInput>;

/**
 * The id for a fork that is given none. It starts with the source's id, so that a rule about that id's prefix covers the
 * fork too. Where forks of forks would grow too long, the suffixes of earlier forks give way, but never the chosen part.
 */
export function newForkId(source: string, maxIdChars: number = HTTP_LIMITS.maxIdChars): string {
  const suffix = `~${crypto.randomUUID().slice(-12)}`;
  let prefix = source;
  const fits = (): boolean => prefix.length + suffix.length <= maxIdChars;
  while (!fits() && GENERATED_SUFFIX.test(prefix)) prefix = prefix.replace(GENERATED_SUFFIX, "");
  if (fits()) return prefix + suffix;
  throw new TurnlogError(
    "invalid_request",
    `id: give the fork an id. A generated one starts with its source's, and would be longer than ${describeLimit("maxIdChars", maxIdChars)}.`,
  );
}

/** Copies a conversation page by page. It runs wherever the fork was asked for, so no object waits on another. */
export async function makeFork(
  source: Link,
  { id: given, messageId }: ForkInput,
  user: User | undefined,
): Promise<{ id: string }> {
  if (!source.family)
    throw new TurnlogError(
      "misconfigured",
      "An Agent by itself has one conversation, so it cannot fork: use testConversation.",
    );
  const id = given ?? newForkId(source.family.id);
  const target = source.family.linkTo(id);
  const point = await source.run("forkPoint", { messageId }, user);
  const forked = {
    fork: crypto.randomUUID(),
    from: source.family.id,
    digest: await digest([source.family.id, point.mark, messageId]),
  };
  const copied = new Set<string>();
  for (let afterSeq = 0; ; ) {
    const { events, files } = await source.run("forkPage", { ...point, afterSeq }, user);
    if ((await target.run("copy", { forked, afterSeq, events }, user)).isWhole) return { id };
    afterSeq += events.length;
    for (const file of files) {
      if (copied.has(file.url)) continue;
      copied.add(file.url);
      // If the source has lost a file, the fork goes without it too.
      const data = await source.download(file.url, undefined).catch(ignoring("not_found"));
      if (data)
        await target.upload({ mediaType: file.mediaType, data }, user, { fork: forked.fork, fileId: fileIdOf(file) });
    }
  }
}
