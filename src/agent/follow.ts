// Follows a conversation for server code, and resumes from the last cursor whenever the stream is cut.

import { abortable, sleep } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import type { FrameReader, Link } from "../features/link.ts";
import { assertAdmin } from "../kernel/commands/command.ts";
import { isStopping } from "../kernel/events/event.ts";
import { EventsQuery } from "../kernel/events/inputs.ts";
import { parseValue } from "../kernel/events/parse.ts";
import type { AgentEvent } from "../kernel/events/schema.ts";
import type { User } from "../kernel/events/values.ts";

/** The options of `follow`. */
export interface FollowOptions {
  /** Follow only this turn, and end with it. */
  turn?: string;
  /** A cursor, or the `seq` of the last event that you have. Default: the start of the log. */
  after?: string | number;
  /** Adds private events and fields. After `as(user)`, the user has to be an admin. */
  private?: boolean;
  /** Ends the loop, even while it waits for an event, by throwing the signal's reason. */
  signal?: AbortSignal;
}

/** With these delays, a conversation may be unreachable for about a minute before the loop throws. */
const MAX_FAILURES = 16;
const RETRY_DELAY_MS = 100;
const MAX_RETRY_DELAY_MS = 5_000;

export async function* followEvents(
  link: Link,
  { signal, ...options }: FollowOptions,
  user: User | undefined,
): AsyncGenerator<AgentEvent, void> {
  const query = parseValue(EventsQuery.omit({ limit: true }), options);
  if (query.private && user) assertAdmin({ isAdmin: user.admin === true }, "follow private events");
  // The delay grows while streams bring no event. Only failures to open one count towards giving up, because an idle
  // conversation may restart any number of times.
  for (let attempts = 0, failures = 0; ; attempts++) {
    signal?.throwIfAborted();
    if (attempts > 1) await sleep(Math.min(RETRY_DELAY_MS * 2 ** (attempts - 2), MAX_RETRY_DELAY_MS), signal);
    let reader: FrameReader | undefined;
    try {
      reader = await link.follow(query);
    } catch (error) {
      if (error instanceof TurnlogError && error.code === "unavailable" && ++failures < MAX_FAILURES) continue;
      throw error;
    }
    if (!reader) return;
    failures = 0;
    try {
      for (;;) {
        const frames = await (signal ? abortable(reader.read(), signal) : reader.read());
        if (!frames) break;
        for (const { event, cursor } of frames) {
          const isLast = query.turn !== undefined && isStopping(event);
          query.after = cursor;
          attempts = 0;
          yield event;
          if (isLast) return;
          signal?.throwIfAborted();
        }
      }
    } finally {
      reader.close();
    }
  }
}
