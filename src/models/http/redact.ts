const REDACTED = "[redacted]";
const WORD = /[^\s"'`,;:=&?()<>{}[\]\\]+/g;
const MASK = /[*•…]+|\.{2,}|x{3,}/i;

/** A word that shares this many characters in a row with a secret is taken for a piece of it. */
const SHARED_RUN = 8;
/** Shorter values, such as a header's `1`, are removed only where they stand alone. */
const MIN_SECRET = 4;

/** `text` without the secrets, whether they are whole, cut short or partly masked (`sk-ab***wxyz`). */
export function redact(text: string, secrets: readonly string[]): string {
  const forms = secrets.flatMap((secret) => [secret, encodeURIComponent(secret.toWellFormed())]);
  forms.sort((a, b) => b.length - a.length);
  const whole = forms.filter((form) => form.length >= MIN_SECRET);
  return whole
    .reduce((rest, form) => rest.replaceAll(form, REDACTED), text)
    .replace(WORD, (word) => (forms.some((form) => reveals(word, form)) ? REDACTED : word));
}

function reveals(word: string, secret: string): boolean {
  for (let start = 0; start + SHARED_RUN <= word.length; start++) {
    if (secret.includes(word.slice(start, start + SHARED_RUN))) return true;
  }
  const visible = word.replace(/\.$/, "").split(MASK);
  const shortest = visible.length > 1 ? 2 : MIN_SECRET;
  return visible.some(
    (part) => part === secret || (part.length >= shortest && (secret.startsWith(part) || secret.endsWith(part))),
  );
}
