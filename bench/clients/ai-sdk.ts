import assert from "node:assert/strict";
import { WebSocketChatTransport } from "agents/chat/transport";
import { generateId, readUIMessageStream, type UIMessage, type UIMessageChunk } from "ai";
import { type Client, openSocket, postForFrames } from "./client.ts";

type Transport = (messages: UIMessage[], onChunk: (chunk: UIMessageChunk) => void) => Promise<void>;

/** Keeps the history and sends all of it with each turn, as `useChat` and `useAgentChat` do. */
function withHistory(transport: Transport): Pick<Client, "beforeTurn" | "send"> {
  const messages: UIMessage[] = [];
  const chunks: UIMessageChunk[] = [];
  return {
    // Folding a reply as it streams would slow the provider, which shares this process.
    async beforeTurn() {
      const stream = new ReadableStream<UIMessageChunk>({
        start(controller) {
          for (const chunk of chunks.splice(0)) controller.enqueue(chunk);
          controller.close();
        },
      });
      let reply: UIMessage | undefined;
      for await (const message of readUIMessageStream({ stream })) reply = message;
      if (reply) messages.push({ ...reply, id: reply.id || generateId() });
    },
    async send(text, onText) {
      messages.push({ id: generateId(), role: "user", parts: [{ type: "text", text }] });
      await transport(messages, (chunk) => {
        if (chunk.type === "text-delta") onText(chunk.delta);
        chunks.push(chunk);
      });
      assert.equal(chunks.at(-1)?.type, "finish", `The turn ended with ${JSON.stringify(chunks.at(-1))}`);
    },
  };
}

export function aiSdkClient(origin: string, id: string): Client {
  const hangUp = new AbortController();
  return {
    ...withHistory((messages, onChunk) =>
      postForFrames(`${origin}/chat`, { id, messages, trigger: "submit-message" }, { signal: hangUp.signal }, onChunk),
    ),
    cancel: async () => hangUp.abort(),
  };
}

/**
 * The transport of `useAgentChat`, on a socket that the first turn opens and that stays open. What the hook does when
 * a page loads (fetch the history, ask for a stream to resume) is left out, as it is for every system.
 */
export function agentsClient(origin: string, id: string): Client {
  const url = `${origin}/agents/chat/${id}`;
  let transport: WebSocketChatTransport | undefined;
  return {
    ...withHistory(async (messages, onChunk) => {
      transport ??= new WebSocketChatTransport({ agent: await openSocket(`${url}?_pk=${generateId()}`) });
      const request = { chatId: id, messages, abortSignal: undefined };
      for await (const chunk of await transport.sendMessages({ ...request, trigger: "submit-message" })) onChunk(chunk);
    }),
    cancel: async () => assert(transport?.cancelActiveServerTurn(), "No turn was running"),
    async stored() {
      const messages: UIMessage[] = await (await fetch(`${url}/get-messages`)).json();
      return messages.at(-1)?.parts.findLast((part) => part.type === "text")?.text;
    },
  };
}
