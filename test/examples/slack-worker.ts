// The Slack bot with one more tool. Every request for another host goes to the mock on loopback.
import { env } from "cloudflare:workers";
import { tool } from "turnlog";
import * as z from "zod";
import { Conversation as Bot } from "../../examples/slack-bot/index.ts";
import { internalsOf } from "../../src/kernel/calls/internals.ts";

const realFetch = fetch;
globalThis.fetch = (input, init) => {
  const request = new Request(input, init);
  const { hostname, host, pathname } = new URL(request.url);
  return realFetch(hostname === "127.0.0.1" ? request : new Request(`${env.SLACK}/${host}${pathname}`, request));
};

const book = tool({
  name: "book",
  description: "Asks a question, and then for a sign-in",
  readOnly: true,
  async handler(_, context) {
    const seat = await context.ask({ message: "Which seat?", schema: z.object({ row: z.int(), side: z.string() }) });
    await internalsOf(context)
      .signIn({ message: "Sign in to Air", url: "https://air.example/link" })
      .catch(() => {});
    return seat;
  },
});

export class Conversation extends Bot {
  createAgent(info) {
    return super.createAgent(info).use((agent) => void agent.addTools([book]));
  }
}

export { default } from "../../examples/slack-bot/index.ts";
