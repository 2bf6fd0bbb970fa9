import { type ProviderReply, startProvider } from "../support/provider.ts";

/** A provider whose replies the test writes, piece by piece. A message that starts with "echo " is answered at once. */
export async function startManualProvider() {
  const open: ProviderReply[] = [];
  let wake = () => {};
  const provider = await startProvider(({ body }, reply) => {
    const echo = /^echo (.*)/s.exec(body.messages.at(-1)?.content ?? "")?.[1];
    if (echo !== undefined) return say(reply, echo);
    open.push(reply);
    wake();
  });
  return {
    ...provider,
    /** The reply to the next request. */
    async next() {
      while (open.length === 0) await new Promise<void>((resolve) => (wake = resolve));
      return open.shift() as ProviderReply;
    },
    /** Forgets the requests that a test left unanswered. */
    reset: () => void open.splice(0),
  };
}

export function callTools(reply: ProviderReply, ...calls: (string | [string, object])[]) {
  for (const call of calls) typeof call === "string" ? reply.toolCall(call) : reply.toolCall(...call);
  reply.finish();
}

export function say(reply: ProviderReply, text: string) {
  reply.text(text);
  reply.finish();
}
