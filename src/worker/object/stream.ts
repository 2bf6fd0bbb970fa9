import type { Follower } from "../../conversation/follower.ts";
import type { Encoder } from "../../protocols/encoder.ts";
import { HEARTBEAT, SSE_HEADERS, type StreamLimits } from "../wire.ts";

const utf8 = new TextEncoder();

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

  const pump = async (): Promise<void> => {
    for (;;) {
      let text = comment ? HEARTBEAT : "";
      comment = false;
      for (const frame of follower.take()) text += encoder.frame(frame);
      if (text !== "") {
        writingSince = Date.now();
        await writer.write(utf8.encode(text));
        writingSince = undefined;
      }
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
    () => finish(false),
  );
  return { response: new Response(readable, { headers: { ...SSE_HEADERS, ...encoder.headers } }), done, probe };
}
