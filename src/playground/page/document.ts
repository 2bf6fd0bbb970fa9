// What the worker has written into the document.
import type { PlaygroundOptions } from "../settings.ts";

export const SETTINGS: PlaygroundOptions = JSON.parse(document.documentElement.dataset.settings ?? "{}");
export const LOGO = document.querySelector<HTMLLinkElement>("link[rel=icon]")?.href;

/** On a touch screen Enter makes a new line, and focus would cover half the page with a keyboard. */
export const hasKeyboard = matchMedia("(hover: hover)").matches;

/** Long enough for the browser to have begun the download. */
const REVOKE_MS = 60_000;

/** Its type is dropped, so that no file can open as a page of this origin. */
export function download(blob: Blob, name: string): void {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_MS);
}
