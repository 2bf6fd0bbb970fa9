// Ends a wait or a stream when the credentials that opened it expire. The turn itself goes on.

import { abortable } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { copyStream } from "../../common/streams.ts";
import { endStream, isStream } from "./watcher.ts";
import { errorResponse } from "./wire.ts";

const EXPIRED =
  "Authorization: the credentials expired during the wait, which cancels nothing. Send the request again with new ones and the same `id`.";

/**
 * Returns `reply`, or a 401 if `expiry` aborts first. A stream that has already started is ended at the expiry: with a
 * broken connection if `breaksIfCut` is set, and otherwise cleanly.
 */
export async function untilExpiry(
  reply: Promise<Response>,
  expiry: AbortSignal | undefined,
  breaksIfCut: boolean | undefined,
): Promise<Response> {
  if (!expiry) return reply;
  const response = await abortable(reply, expiry).catch((error: unknown) => {
    if (!expiry.aborted) throw error;
    reply.then((late) => late.body?.cancel()).catch(() => {});
    return errorResponse(new TurnlogError("unauthorized", EXPIRED));
  });
  if (!response.body || !isStream(response)) return response;
  const { readable, writable } = new IdentityTransformStream();
  void copyStream(response.body, writable, expiry).then(
    () => endStream(writable, false),
    () => endStream(writable, breaksIfCut),
  );
  return new Response(readable, response);
}
