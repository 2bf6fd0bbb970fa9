import { useEffect, useState } from "react";
import type { Chat } from "../client/chat.ts";
import type { Attachment } from "../kernel/events/values.ts";

/**
 * The types that cannot run a script. An object URL has the page's origin, so any other type, such as SVG, is replaced.
 */
const INERT = /^(image\/(png|jpeg|gif|webp|avif)|(audio|video)\/[\w-]+)$/;

/**
 * Returns an address for an attachment that an `<img>` or a link can use without a token. `url` is unset until the file
 * has been downloaded.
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
