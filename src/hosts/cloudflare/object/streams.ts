// Streamed responses that are written only as fast as the client reads them.

import { inTime } from "../../../common/async.ts";
import { describeCause, report } from "../../../common/error.ts";
import { HTTP_LIMITS } from "../../../common/limits.ts";
import { cutToChars } from "../../../common/text.ts";
import type { Follower } from "../../../kernel/log/follower.ts";
import { type Encoder, SSE_HEADERS, type StreamLimits } from "../../../protocols/port.ts";
import { HEARTBEAT } from "../wire.ts";

const utf8 = new TextEncoder();
/** Longer text is written in slices, so that a slow reader's progress is visible and no event is copied whole. */
const MAX_WRITE_CHARS = 64 * 1024;

export interface Stream {
  response: Response;
  /** Resolves when the stream ends, with whether it was complete. It never rejects. */
  done: Promise<boolean>;
  /** Sends an SSE comment now. Writing is the only reliable way to find out that a client has disconnected. */
  probe(): void;
}

/**
 * Writes a follower's events as SSE, as fast as the client reads them, until the follower ends or `isOver` returns
 * true.
 */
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

  const write = (text: string): Promise<void> => {
    const pieces = encoder.expand?.(text);
    return pieces ? writeEach(pieces) : writeSlices(text);
  };
  const writeEach = async (pieces: AsyncIterable<string>): Promise<void> => {
    for await (const piece of pieces) await writeSlices(piece);
  };
  const writeSlices = async (text: string): Promise<void> => {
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
      if (follower.ended && text !== "") await follower.durable();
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
    () => finish(!(encoder.breaksIfCut && follower.failure)),
    (error: unknown) => {
      // A write that fails or stalls only means that the client has disconnected, so it is not logged.
      if (writingSince === undefined) report("stream_failed", { cause: describeCause(error) });
      return finish(false);
    },
  );
  return { response: new Response(readable, { headers: { ...SSE_HEADERS, ...encoder.headers } }), done, probe };
}

/**
 * Writes `pieces` as fast as the client reads them. A client that stops reading is dropped, as it keeps the object
 * awake.
 */
export function streamResponse(
  pieces: AsyncIterable<string | Uint8Array>,
  headers: Record<string, string>,
  size?: number,
): Response {
  const { readable, writable } = size === undefined ? new IdentityTransformStream() : new FixedLengthStream(size);
  const writer = writable.getWriter();
  let isWriting = false;
  const pump = async (): Promise<void> => {
    for await (const piece of pieces) {
      isWriting = true;
      const bytes = typeof piece === "string" ? utf8.encode(piece) : piece;
      await inTime(writer.write(bytes), HTTP_LIMITS.stalledFollowerMs, "The client");
      isWriting = false;
    }
    isWriting = true;
    await writer.close();
  };
  pump().catch((error: unknown) => {
    if (!isWriting) report("stream_failed", { cause: describeCause(error) });
    writer.abort("The response broke off.").catch(() => {});
  });
  return new Response(readable, { headers });
}
