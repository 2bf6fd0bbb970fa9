// Removes credentials from error text. Providers, servers and runtimes often quote them.
import { cutToChars } from "../common/text.ts";

const MAX_DETAIL_CHARS = 2000;

const SCHEME = /^(?:Bearer|Basic|Token)\s+/i;
const REDACTED = "[redacted]";
const WORD = /[^\s"'`,;:=&?()<>{}[\]\\]+/g;
const MASK = /[*•…]+|\.{2,}|x{3,}/i;

/** A word that shares this many consecutive characters with a secret is treated as part of that secret. */
const SHARED_RUN_CHARS = 8;
/** Shorter secrets, such as a header value of `1`, are removed only where they appear as a whole word. */
const MIN_SECRET_CHARS = 4;

/**
 * Removes the secrets from `text`, whether they appear whole, truncated or partly masked (`sk-ab***wxyz`). An entry of
 * `secrets` may be blank, or may be a header's whole value, such as `Bearer …`.
 */
export function redact(text: string, secrets: readonly string[]): string {
  const forms = secrets
    .filter(Boolean)
    .map((secret) => secret.trim().replace(SCHEME, ""))
    .flatMap((secret) => (secret ? [secret, encodeURIComponent(secret.toWellFormed())] : []))
    .sort((a, b) => b.length - a.length);
  const whole = forms.filter((form) => form.length >= MIN_SECRET_CHARS);
  return whole
    .reduce((rest, form) => rest.replaceAll(form, REDACTED), text)
    .replace(WORD, (word) => (forms.some((form) => reveals(word, form)) ? REDACTED : word));
}

function reveals(word: string, secret: string): boolean {
  for (let start = 0; start + SHARED_RUN_CHARS <= word.length; start++) {
    if (secret.includes(word.slice(start, start + SHARED_RUN_CHARS))) return true;
  }
  const visible = word.replace(/\.$/, "").split(MASK);
  const shortest = visible.length > 1 ? 2 : MIN_SECRET_CHARS;
  return visible.some(
    (part) => part === secret || (part.length >= shortest && (secret.startsWith(part) || secret.endsWith(part))),
  );
}

/** Redacts and truncates a provider's error text for `ModelError.detail`. */
export function toDetail(text: string, secrets: readonly string[]): string {
  return cutToChars(redact(cutToChars(text, 2 * MAX_DETAIL_CHARS), secrets), MAX_DETAIL_CHARS);
}
