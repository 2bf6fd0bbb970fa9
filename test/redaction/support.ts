import { expect } from "vitest";

/** `text` as it is, and as JSON holds it up to four levels deep. */
export function formsOf(text: string) {
  const forms = [text];
  for (let level = 0; level < 4; level++) forms.push(JSON.stringify(forms[level]).slice(1, -1));
  return forms;
}

export function holds(value: unknown, text: string) {
  const whole = typeof value === "string" ? value : JSON.stringify(value);
  return formsOf(text).some((form) => whole.includes(form));
}

export function expectGone(value: unknown, text: string) {
  const whole = typeof value === "string" ? value : JSON.stringify(value);
  for (const form of formsOf(text)) {
    const at = whole.indexOf(form);
    expect(at < 0 ? "" : whole.slice(Math.max(0, at - 200), at + 100)).toBe("");
  }
}

/** All that a journal stores. */
export function rowsOf(journal) {
  const rows = [journal.snapshot()?.text ?? ""];
  for (let seq = 1; journal.commitAt(seq); seq += JSON.parse(rows.at(-1)).length) rows.push(journal.commitAt(seq).text);
  return rows.join("\n");
}
