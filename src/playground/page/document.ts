// Access to the document: the settings that the worker wrote into it, its URL, and downloads.
import { createId } from "turnlog/client";
import type { PlaygroundOptions } from "../index.ts";

export const SETTINGS: PlaygroundOptions = JSON.parse(document.documentElement.dataset.settings ?? "{}");
export const LOGO = document.querySelector<HTMLLinkElement>("link[rel=icon]")?.href;

/** False on a touch screen. There Enter adds a line, and focusing a field would cover half the page with a keyboard. */
export const hasKeyboard = matchMedia("(hover: hover)").matches;

/** Whether a key press in a textarea submits its text, rather than adding a line. */
export function isSubmitKey({ key, shiftKey, isComposing }: KeyboardEvent): boolean {
  return key === "Enter" && !shiftKey && !isComposing && hasKeyboard;
}

/** The open conversation's id is in the fragment, so a reload keeps it. */
export const addressOf = (id: string): string => `#${new URLSearchParams({ chat: id })}`;

/** The conversation id in the URL. If the URL has none, a new id is written to it. */
export function idInAddress(): string {
  const id = new URLSearchParams(location.hash.slice(1)).get("chat") ?? "";
  if (/[^.]/.test(id)) return id;
  history.replaceState(NEW, "", addressOf(createId()));
  return idInAddress();
}

/** The state of a history entry whose id this page has made up, until that conversation has a message. */
const NEW = "new";

/** False for an id that came from a link, or whose conversation has had messages. */
export const isNewConversation = (): boolean => history.state === NEW;
export const markAsStarted = (): void => history.replaceState(null, "");

/** Takes the conversation's id out of the URL. */
export function leaveConversation(): void {
  history.replaceState(null, "", location.pathname + location.search);
}

/** Long enough for the browser to have begun the download. */
const REVOKE_MS = 60_000;

/** Saves a file. The file's media type is dropped, so that no file can open as a page of this origin. */
export function download(blob: Blob, name: string): void {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_MS);
}
