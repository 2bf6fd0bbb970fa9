import { useEffect, useState } from "react";
import type { Chat } from "../client/chat.ts";
import { createFileUrl } from "../client/file-url.ts";
import type { Attachment } from "../kernel/events/values.ts";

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
    readFile({ url })
      .then(createFileUrl)
      .then(
        (address) => {
          if (!isWanted) return URL.revokeObjectURL(address);
          made = address;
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
