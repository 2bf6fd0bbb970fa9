/** Wraps a request. A middleware may change the request, and may call `next` once, several times or not at all. */
export type Middleware<Request, Reply = void> = (
  request: Request,
  next: (request: Request) => Promise<Reply>,
) => Promise<Reply>;

/** Wraps `handler` in the middleware. The first in the list is the outermost. */
export function chain<Request, Reply>(
  middleware: readonly Middleware<Request, Reply>[],
  handler: (request: Request) => Promise<Reply>,
): (request: Request) => Promise<Reply> {
  return middleware.reduceRight<typeof handler>((next, wrap) => (request) => wrap(request, next), handler);
}
