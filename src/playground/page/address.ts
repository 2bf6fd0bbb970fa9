// The open conversation's id is the address's fragment, so a reload keeps it.
import { createId } from "turnlog/client";

export const addressOf = (id: string): string => `#${new URLSearchParams({ chat: id })}`;

/** An address that names none is given a new one. */
export function idInAddress(): string {
  const id = new URLSearchParams(location.hash.slice(1)).get("chat") ?? "";
  if (/[^.]/.test(id)) return id;
  history.replaceState(null, "", addressOf(createId()));
  return idInAddress();
}
