import { describeCause, report } from "../../common/error.ts";
import { cutToChars } from "../../common/text.ts";
import type { Follower } from "../../log/follower.ts";
import type { Encoder } from "../../protocols/encoder.ts";
import { HEARTBEAT, SSE_HEADERS, type StreamLimits } from "../wire.ts";

const utf8 = new TextEncoder();
/** Larger text goes out in slices, so that a slow reader is seen to make progress and no event is copied whole. */
const MAX_WRITE_CHARS = 64 * 1024;

export interface Stream {
  response: Response;
  /** Settles when the stream is over, with whether it ended whole. It never rejects. */
  done: Promise<boolean>;
  /** Sends a comment now. Writing is the only sure way to learn that a client has gone. */
  probe(): void;
}

/** Writes a follower's events as SSE, at the pace of whoever reads them, until it ends or `isOver` says so. */
export function openStream(follower: Follower, encoder: Encoder, limits: StreamLimits, isOver?: () => boolean): Stream {
  const { readable, writable } = new IdentityTransformStream();
  const writer = writable.getWriter();
  const stalled = Promise.withResolvers<never>();
  let comment = true;
  let writingSince: number | undefined;

  const probe = (): void => {
    comment = true;
    follower.interrupt();
  };
  const heartbeat = setInterval(() => {
    if (writingSince !== undefined && Date.now() - writingSince >= limits.stalledFollowerMs) stalled.reject();
    else probe();
  }, limits.heartbeatMs);

  const write = async (text: string): Promise<void> => {
    for (let rest = text; rest !== ""; ) {
      const slice = cutToChars(rest, MAX_WRITE_CHARS);
      rest = rest.slice(slice.length);
      writingSince = Date.now();
      await writer.write(utf8.encode(slice));
      writingSince = undefined;
    }
  };

  const pump = async (): Promise<void> => {
    for (;;) {
      let text = comment ? HEARTBEAT : "";
      comment = false;
      for (const frame of follower.take()) {
        text += encoder.frame(frame);
        if (text.length < MAX_WRITE_CHARS) continue;
        await write(text);
        text = "";
      }
      await write(text);
      if (follower.ended || (follower.caughtUp && isOver?.())) return;
      if (!comment) await follower.ready();
    }
  };

  const finish = (whole: boolean): boolean => {
    clearInterval(heartbeat);
    follower.close();
    (whole ? writer.close() : writer.abort("The follower was dropped.")).catch(() => {});
    return whole;
  };
  const done = Promise.race([pump(), stalled.promise]).then(
    () => finish(true),
    (error: unknown) => {
      // A write that fails or stalls only means that the client has gone.
      if (writingSince === undefined) report("stream_failed", { cause: describeCause(error) });
      return finish(false);
    },
  );
  return { response: new Response(readable, { headers: { ...SSE_HEADERS, ...encoder.headers } }), done, probe };
}
