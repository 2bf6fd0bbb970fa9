import type { AgentEvent, Chat } from "turnlog/client";
import type { Source } from "../hooks.ts";
import { addEvent, type Timeline } from "./timeline.ts";

/** How far back into the log the timeline starts. */
const PAST_EVENTS = 300;

/** A conversation's timeline: the end of its log, and then its events as they come. */
export function timelineOf(chat: Chat): Source<Timeline> {
  let timeline: Timeline = { turns: [] };
  return {
    getSnapshot: () => timeline,
    subscribe(onChange) {
      /** The events since the view was loaded, until the past has been read. */
      let held: AgentEvent[] | undefined;
      let loaded = false;

      async function start(): Promise<void> {
        if (chat.getSnapshot().loaded === loaded) return;
        loaded = !loaded;
        timeline = { turns: [] };
        const since: AgentEvent[] = [];
        held = since;
        const past = loaded ? await readPast(chat, chat.getSnapshot().seq) : [];
        if (held !== since) return;
        timeline = [...past, ...since].reduce(addEvent, timeline);
        held = undefined;
        onChange();
      }

      const stopViews = chat.subscribe(start);
      const stopEvents = chat.onEvent((event) => {
        if (held) held.push(event);
        else timeline = addEvent(timeline, event);
        onChange();
      });
      void start();
      return () => {
        stopViews();
        stopEvents();
      };
    },
  };
}

async function readPast(chat: Chat, lastSeq: number): Promise<AgentEvent[]> {
  const events: AgentEvent[] = [];
  try {
    for (let after = Math.max(0, lastSeq - PAST_EVENTS); after < lastSeq; ) {
      const page = await chat.readEvents({ after, limit: PAST_EVENTS });
      events.push(...page.events.filter(({ seq }) => seq <= lastSeq));
      after = page.more ? Number.parseInt(page.cursor, 10) : lastSeq;
    }
  } catch (error) {
    // The live events are still worth showing.
    console.error(error);
  }
  return events;
}
