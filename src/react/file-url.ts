import { useEffect, useState } from "react";
import type { Chat } from "../client/chat.ts";
import type { Attachment } from "../kernel/events/values.ts";

/** An object URL has the page's origin, so a type that could run a script there, such as SVG, is not kept. */
const INERT = /^(image\/(png|jpeg|gif|webp|avif)|(audio|video)\/[\w-]+)$/;

/**
 * An address for an attachment that an `<img>` or a link can use with no token. There is none until the file has been read.
 *
 * @example
 * const { url, error } = useFileUrl(conversation, attachment);
 */
export function useFileUrl(
  { readFile }: Pick<Chat, "readFile">,
  { url }: Pick<Attachment, "url">,
): { url?: string; error?: Error } {
  const isStored = url.startsWith("/");
  const [read, setRead] = useState<{ of: string; url?: string; error?: Error }>();
  useEffect(() => {
    if (!isStored) return;
    let isWanted = true;
    let made: string | undefined;
    readFile({ url }).then(
      (blob) => {
        if (!isWanted) return;
        made = URL.createObjectURL(INERT.test(blob.type) ? blob : blob.slice(0, blob.size, "application/octet-stream"));
        setRead({ of: url, url: made });
      },
      (error: Error) => isWanted && setRead({ of: url, error }),
    );
    return () => {
      isWanted = false;
      if (made) URL.revokeObjectURL(made);
      setRead(undefined);
    };
  }, [readFile, url, isStored]);
  if (!isStored) return { url };
  return read?.of === url ? read : {};
}
