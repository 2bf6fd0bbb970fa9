// One user's drafts. They are kept in the tab's `sessionStorage`, until another user opens the page in that tab.
import type { Client } from "turnlog/client";
import { leaveConversation, SETTINGS } from "../document.ts";
import { Draft, type DraftContents } from "./draft.ts";

interface Stored {
  user: string;
  drafts: [conversationId: string, contents: DraftContents][];
}

const STORAGE_KEY = `turnlog.drafts${SETTINGS.api ?? ""}`;

let current: { user: string; client: Client; drafts: Map<string, Draft> } | undefined;

/** Call this whenever the worker has said who the user is. Nothing that another user left in the tab stays. */
export function openDrafts(client: Client, user: string): void {
  if (current?.user === user) {
    if (current.client !== client) replaceClient(current.drafts, client);
    current.client = client;
    return;
  }
  const stored: Stored | null = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null");
  const previousUser = current?.user ?? stored?.user ?? user;
  current = { user, client, drafts: new Map() };
  if (previousUser !== user) leaveConversation();
  else for (const [id, contents] of stored?.drafts ?? []) draftOf(client, id).restore(contents);
  store();
}

function replaceClient(drafts: Map<string, Draft>, client: Client): void {
  for (const [id, draft] of drafts) draft.chat = client.chat(id);
}

export function draftOf(client: Client, id: string): Draft {
  const known = current?.drafts.get(id);
  if (known) return known;
  const draft = new Draft(client.chat(id));
  current?.drafts.set(id, draft);
  draft.subscribe(store);
  return draft;
}

export function forgetDraft(id: string): void {
  current?.drafts.delete(id);
  store();
}

export function forgetDrafts(): void {
  current = undefined;
  sessionStorage.removeItem(STORAGE_KEY);
}

function store(): void {
  if (!current) return;
  const all: Stored["drafts"] = [...current.drafts].map(([id, draft]) => [id, draft.getSnapshot()]);
  const drafts = all.filter(([, { content, files, sending }]) => content !== "" || files.length + sending.length > 0);
  const write = (stored: Stored): void => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(stored));
  try {
    write({ user: current.user, drafts });
  } catch {
    // The drafts are over the browser's quota. An older copy must not come back in their place.
    write({ user: current.user, drafts: [] });
  }
}
