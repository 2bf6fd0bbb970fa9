/** Code around a request. It may change the request, call `next` any number of times, or not call it at all. */
export type Middleware<Request> = (request: Request, next: (request: Request) => Promise<void>) => Promise<void>;

/** `last` with the middleware around it. The first of the list is the outermost. */
export function chain<Request>(
  middleware: readonly Middleware<Request>[],
  last: (request: Request) => Promise<void>,
): (request: Request) => Promise<void> {
  return middleware.reduceRight<typeof last>((next, around) => (request) => around(request, next), last);
}
