import { type Client, postForFrames } from "./client.ts";

interface Frame {
  choices: { delta: { content?: string } }[];
}

export function limitClient(origin: string, id: string): Client {
  const hangUp = new AbortController();
  return {
    send: (content, onText) =>
      postForFrames<Frame>(
        `${origin}/chat/${id}`,
        { messages: [{ role: "user", content }] },
        { signal: hangUp.signal },
        ({ choices }) => onText(choices[0]?.delta.content ?? ""),
      ),
    cancel: async () => hangUp.abort(),
  };
}
