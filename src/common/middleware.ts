/** Wraps a request. A middleware may change the request, and may call `next` once, several times or not at all. */
export type Middleware<Request> = (request: Request, next: (request: Request) => Promise<void>) => Promise<void>;

/** Wraps `handler` in the middleware. The first in the list is the outermost. */
export function chain<Request>(
  middleware: readonly Middleware<Request>[],
  handler: (request: Request) => Promise<void>,
): (request: Request) => Promise<void> {
  return middleware.reduceRight<typeof handler>((next, wrap) => (request) => wrap(request, next), handler);
}
