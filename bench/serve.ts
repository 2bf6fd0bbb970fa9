import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";

/** Starts a provider on loopback, and gives its base URL. A throw refuses the request. It ends with the process. */
export async function serve(
  answer: (body: string, response: ServerResponse, path: string) => unknown,
): Promise<string> {
  const server = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    try {
      response.setHeader("content-type", "text/event-stream");
      await answer(await text(request), response, request.url ?? "");
    } catch (error) {
      console.error("The provider refused a request:", error);
      response.writeHead(400).end();
    }
  });
  server.on("connection", (socket) => socket.unref());
  await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }).unref(), "listening");
  const address = server.address();
  assert(typeof address === "object" && address);
  return `http://127.0.0.1:${address.port}/v1`;
}
