// The Slack bot as it is, except that every request for another host goes to the mock on loopback.
import { env } from "cloudflare:workers";

const realFetch = fetch;
globalThis.fetch = (input, init) => {
  const request = new Request(input, init);
  const { hostname, host, pathname } = new URL(request.url);
  return realFetch(hostname === "127.0.0.1" ? request : new Request(`${env.SLACK}/${host}${pathname}`, request));
};

export { Conversation, default } from "../../examples/slack-bot/index.ts";
