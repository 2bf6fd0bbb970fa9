// What the other files share: the settings, and the client of Slack's API.
import { RatelimitRetryHandler, SlackAPIClient } from "slack-edge";
import type { ConversationBinding } from "turnlog/worker";

export interface SlackEnv {
  CONVERSATION: ConversationBinding;
  SLACK_SIGNING_SECRET?: string;
  SLACK_BOT_TOKEN: string;
  PAUSE_MS: number;
  DRAFTS: RateLimit;
}

export function slackOf(env: SlackEnv): SlackAPIClient {
  return new SlackAPIClient(env.SLACK_BOT_TOKEN, { retryHandlers: [new RatelimitRetryHandler({ maxAttempts: 10 })] });
}
