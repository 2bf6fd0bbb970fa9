import type { ComponentChildren, VNode } from "preact";
import type { ListedConversation } from "turnlog/client";
import { GENERATED_SUFFIX } from "../../common/fork-id.ts";
import type { Account } from "./chat/scope.tsx";
import { Connections } from "./connections.tsx";
import { Icon, IconButton, Problem } from "./controls.tsx";
import type { Conversations } from "./conversations.ts";
import { addressOf, LOGO } from "./document.ts";

interface Props {
  list: Conversations;
  current: string;
  account: Account;
  children: ComponentChildren;
  onOpen(): void;
  onSignOut?(): void;
}

const STEPS: Record<string, number | undefined> = { ArrowDown: 1, ArrowUp: -1 };

function onArrow(event: KeyboardEvent & { currentTarget: HTMLElement }): void {
  const step = STEPS[event.key];
  if (!step) return;
  event.preventDefault();
  const links = [...event.currentTarget.querySelectorAll<HTMLElement>(":scope > a, li > a")];
  const at = links.findLastIndex((link) => link.parentElement?.contains(document.activeElement));
  links[at + step]?.focus();
}

export function Sidebar({ list, current, account, children, onOpen, onSignOut }: Props): VNode {
  function rename({ id, title }: ListedConversation): void {
    const given = prompt("Rename the conversation", title)?.trim();
    if (given) list.rename(id, given);
  }

  function erase({ id, title }: ListedConversation): void {
    if (confirm(`Erase "${title}" for good?`)) list.erase(id);
  }

  return (
    <nav class="sidebar" aria-label="Conversations" data-panel="Conversations" onKeyDown={onArrow}>
      <div class="brand">
        <img src={LOGO} alt="" width={26} height={26} /> turnlog <small>playground</small>
      </div>
      {children}
      {/* biome-ignore lint/a11y/useValidAnchor: it navigates; the click only shows the chat on a narrow screen */}
      <a class="button" href="#new" data-home onClick={onOpen}>
        <Icon name="plus" /> New conversation
      </a>
      <ul>
        {list.conversations.map((listed) => (
          <li key={listed.id}>
            <a href={addressOf(listed.id)} aria-current={listed.id === current ? "page" : undefined} onClick={onOpen}>
              {GENERATED_SUFFIX.test(listed.id) && <small class="badge">Fork</small>}
              {listed.title || "Untitled"}
            </a>
            <IconButton icon="edit" label="Rename" onClick={() => rename(listed)} />
            <IconButton icon="trash" label="Erase" onClick={() => erase(listed)} />
          </li>
        ))}
      </ul>
      {list.isMissing && <OpenById onOpen={onOpen} />}
      {list.before && (
        <button type="button" onClick={list.more}>
          Show more
        </button>
      )}
      <Problem {...list.failure} />
      <Connections signIns={account.signIns} />
      {onSignOut && (
        <button type="button" class="quiet" onClick={onSignOut}>
          <span>Sign out ({account.userId})</span>
        </button>
      )}
    </nav>
  );
}

function OpenById({ onOpen }: Pick<Props, "onOpen">): VNode {
  return (
    <form
      class="open-by-id"
      onSubmit={(event) => {
        event.preventDefault();
        location.hash = addressOf(`${new FormData(event.currentTarget).get("id")}`.trim());
        onOpen();
      }}
    >
      <p class="tag">To list conversations here, give the app an index. Until then, open one by its id.</p>
      <input name="id" aria-label="Conversation id" placeholder="Conversation id" autocapitalize="off" required />
      <button type="submit">Open</button>
    </form>
  );
}
