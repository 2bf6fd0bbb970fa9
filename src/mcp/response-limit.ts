// The limit on the size of what a server sends.

import { describeBytes } from "../common/amounts.ts";

export class ResponseTooLarge extends Error {}

/** The same response, with a body that fails as soon as it is over `maxBytes`. */
export function limitResponse(
  response: Response,
  maxBytes: number,
  onTooLarge?: (error: ResponseTooLarge) => void,
): Response {
  if (!response.body) return response;
  let bytes = 0;
  const limit = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      bytes += chunk.byteLength;
      if (bytes <= maxBytes) return controller.enqueue(chunk);
      const error = new ResponseTooLarge(`The response is over ${describeBytes(maxBytes)}.`);
      onTooLarge?.(error);
      throw error;
    },
  });
  return new Response(response.body.pipeThrough(limit), response);
}
