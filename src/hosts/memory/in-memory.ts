// Conversations that run in this process.

import { MAX_TIMER_MS, type MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { upload } from "../../features/files/upload.ts";
import { afterFork, copyFile, forkOf } from "../../features/fork/copy.ts";
import { FEATURES } from "../../features/index.ts";
import type { FrameReader, Link } from "../../features/link.ts";
import { execute } from "../../kernel/commands/dispatch.ts";
import { Conversation } from "../../kernel/conversation.ts";
import type { Definition } from "../../kernel/definition/definition.ts";
import { agendaOf } from "../../kernel/due.ts";
import type { EventsQuery } from "../../kernel/events/inputs.ts";
import type { Host } from "../../kernel/host.ts";
import { Follower } from "../../kernel/log/follower.ts";
import { MemoryJournal } from "../../kernel/log/journal.ts";
import { MemoryFiles } from "./memory-files.ts";

/** The options of a conversation in memory, apart from its storage. */
interface MemoryOptions extends Pick<Host, "owner" | "conversationId" | "conversations"> {
  loadAgent(conversation: Conversation, agent: string | undefined): MaybePromise<Definition>;
}

/** Hosts one conversation in memory, through restarts and erasures. A timer stands in for the alarm. */
export class InMemory {
  conversation: Conversation;
  readonly #options: MemoryOptions;
  #timer: ReturnType<typeof setTimeout> | undefined;
  /** Work that was due by this time has been begun. Work that has fallen due since then still needs the timer. */
  #rungAt = Date.now();

  constructor(options: MemoryOptions, storage?: Pick<Host, "journal" | "files">) {
    this.#options = options;
    this.conversation = this.#open(storage);
    this.#arm();
  }

  /** Drops all that is not stored, as a crash does, and wakes again. */
  restart(): void {
    this.conversation.close(new TurnlogError("unavailable", "The conversation was restarted."));
    this.conversation = this.#open(this.conversation.host);
    this.ring();
  }

  ring(): void {
    // A timer can ring early. It is set again first, so work that falls due in between is caught by it or by `advance`.
    this.#rungAt = Date.now();
    this.#arm();
    this.conversation.advance();
  }

  #open(
    { journal, files }: Pick<Host, "journal" | "files"> = { journal: new MemoryJournal(), files: new MemoryFiles() },
  ): Conversation {
    const conversation: Conversation = new Conversation(
      {
        ...this.#options,
        journal,
        files,
        loadAgent: (agent) => this.#options.loadAgent(conversation, agent),
        committed: () => this.#arm(),
        waitUntil() {},
        erase: (carryOver) => {
          this.conversation = this.#open();
          return this.conversation.eraser.inherit(carryOver);
        },
      },
      FEATURES,
    );
    conversation.log.life.onEnd(() => this.#arm());
    return conversation;
  }

  #arm(): void {
    const { log, dueList } = this.conversation;
    const agenda = agendaOf(dueList, Math.min(this.#rungAt, Date.now()));
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#timer = undefined;
    if (agenda.nextAt === undefined || log.life.ended) return;
    this.#timer = setTimeout(() => this.ring(), Math.min(Math.max(0, agenda.nextAt - Date.now()), MAX_TIMER_MS));
    // Cleaning up memory is no reason for a process to stay.
    if (dueList.every(({ isCleanup }) => isCleanup)) Object(this.#timer).unref?.();
  }
}

/** Sends commands to a conversation in this process. Outputs are copies, so a caller cannot change its state through them. */
export function localLink(current: () => Conversation, family?: Link["family"]): Link {
  const opened = (fork?: string): MaybePromise<Conversation> =>
    current().log.state.copying ? afterFork(current, fork) : current();
  return {
    family,
    async run(verb, input, user) {
      // A command begins in the tick of its call, so that two keep their order.
      const found = opened(forkOf({ verb, input }));
      const conversation = found instanceof Conversation ? found : await found;
      const output = clone(await execute(conversation, verb, input, user));
      if (verb === "result") await conversation.settled();
      return output;
    },
    upload: async (file, user, copy) =>
      copy ? copyFile(await opened(copy.fork), file, copy) : upload(await opened(), file, user),
    download: async (url, user) => (await opened()).files.read({ url }, user),
    follow: async (query) => followLocally(await opened(), query),
  };
}

async function followLocally(conversation: Conversation, query: EventsQuery): Promise<FrameReader | undefined> {
  conversation.advance();
  if (!query.private) await conversation.loadStores();
  const follower = new Follower(conversation.log, query);
  if (follower.ended) return undefined;
  return {
    async read() {
      await follower.ready();
      if (follower.ended) return undefined;
      return follower.take().flatMap(({ event, cursor }) => {
        const shown = query.private ? event : conversation.stores.view(event);
        // The copy goes through JSON, so that it equals the event as it is read from the log or over HTTP.
        return shown ? { event: JSON.parse(JSON.stringify(shown)), cursor } : [];
      });
    },
    close: () => follower.close(),
  };
}
