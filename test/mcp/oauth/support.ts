import { createSignInClient } from "turnlog/client/sign-in";
import { expect, vi } from "vitest";
import { chatAt } from "../../support/http.ts";

export const WORKER = {
  entry: "test/mcp/oauth/worker.ts",
  objects: { CONVERSATION: "Conversation", CREDENTIALS: "Credentials" },
};

export const until = <T>(condition: () => T) => vi.waitUntil(condition, { timeout: 15_000, interval: 20 });

/** Also the halves are looked for, because an encoder may have changed the punctuation between them. */
export function expectNoSecrets(secrets: string[], ...places: unknown[]) {
  const text = JSON.stringify(places);
  expect(secrets.length).toBeGreaterThan(0);
  expect(secrets.flatMap((secret) => secret.split(/[/+=]+/)).filter((part) => part && text.includes(part))).toEqual([]);
}

/** A user of the test worker who has signed in nowhere yet. */
export function userAt(url: string, owner?: string) {
  const id = `user-${crypto.randomUUID()}`;
  const token = owner ? `${id}@${owner}` : id;
  const headers = { authorization: `Bearer ${token}` };
  return {
    id,
    token,
    headers,
    client: createSignInClient({ url, headers }),
    /** The rows and the alarm of the user's credentials object. */
    stored: async () => (await fetch(`${url}/test/stored/${id}`)).json(),
    chat(conversationId?: string) {
      const chat = chatAt(url, headers, conversationId);
      return {
        ...chat,
        /** The same conversation, as an admin sees it. */
        admin: chatAt(url, { authorization: `Bearer admin@${owner ?? id}` }, chat.id),
        /** Sends a message whose turn has to wait for a sign-in, and gives the link. */
        async linkFor(content: string): Promise<string> {
          const { pendingCalls } = await chat.ask(content);
          expect(pendingCalls).toMatchObject([{ kind: "signIn", url: expect.stringContaining("/mcp/sign-in/") }]);
          return pendingCalls[0].url;
        },
        /** Waits until the turn has gone on by itself and ended, and gives its reply. */
        reply: (): Promise<string> =>
          until(async () => {
            const { status, messages } = await chat.state();
            return status === "idle" && messages.at(-1).content;
          }),
      };
    },
  };
}
