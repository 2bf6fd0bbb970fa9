// Stock frontends take any stream that ends for a whole reply.
import { HttpAgent } from "@ag-ui/client";
import { describe, expect, test } from "vitest";
import { chatsOf } from "./chat.ts";
import { call, headers, until, useServer } from "./support.ts";

const server = useServer();
const { open } = chatsOf(server);

const erase = (id: string) => server.native(id).json("DELETE");
const reset = (id: string) => fetch(`${server.origin()}/reset/${id}`, { method: "POST" });

/** Each sends a message, and gives the error that its client ends with. */
const CLIENTS = {
  async useChat(id: string, onBegun: () => void) {
    const chat = open({ id });
    const sent = chat.sendMessage({ text: "Go" });
    await until(() => expect(chat.status).toBe("streaming"));
    onBegun();
    await sent;
    return chat.error;
  },
  async "AG-UI"(threadId: string, onBegun: () => void) {
    const agent = new HttpAgent({ url: server.url("/ag-ui"), threadId, headers });
    agent.addMessage({ id: "go", role: "user", content: "Go" });
    return agent.runAgent({}, { onRunStartedEvent: onBegun }).then(
      () => undefined,
      (error) => error,
    );
  },
};

describe.each(Object.keys(CLIENTS))("%s gets an error", (client) => {
  async function start() {
    const id = crypto.randomUUID();
    const begun = Promise.withResolvers<void>();
    const ending = CLIENTS[client](id, begun.resolve);
    await begun.promise;
    return { id, ending };
  }

  test.each([
    ["reset", reset],
    ["erased", erase],
  ])("if the object is %s in mid-reply", async (_, cut) => {
    server.script((reply) => reply.text("Half"));
    const { id, ending } = await start();
    await until(() => expect(server.requests()).toHaveLength(1));
    await cut(id);
    expect(await ending).toBeInstanceOf(Error);
    await erase(id);
  });

  test("if the conversation is erased while its turn sleeps", async () => {
    server.script(call("render"));
    const { id, ending } = await start();
    await until(async () => expect((await server.native(id).state()).suspendedCalls).toHaveLength(1));
    await server.evict(id);
    await erase(id);
    expect(await ending).toBeInstanceOf(Error);
  });
});
