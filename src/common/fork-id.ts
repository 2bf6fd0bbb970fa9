import { HTTP_LIMITS } from "./limits.ts";

const RANDOM_BYTES = 6;
const GENERATED_SUFFIX = /~[0-9a-f]{12}$/;

/**
 * An id for a fork of `source`. It starts with the source's id, so that a rule about that id's prefix covers the fork
 * too. Where forks of forks would pass `maxChars`, the suffixes that earlier forks added give way. The part that a
 * person chose never does, so the result can still be too long.
 */
export function forkId(source: string, maxChars: number = HTTP_LIMITS.maxIdChars): string {
  const bytes = crypto.getRandomValues(new Uint8Array(RANDOM_BYTES));
  const suffix = `~${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
  let prefix = source;
  while (prefix.length + suffix.length > maxChars && GENERATED_SUFFIX.test(prefix))
    prefix = prefix.replace(GENERATED_SUFFIX, "");
  return prefix + suffix;
}
