import { Verbs } from "../agent/verbs.ts";
import type { Json } from "../common/json.ts";
import { MAX_OWNER_CHARS } from "../common/limits.ts";
import { checkId, type EventsQuery } from "../events/inputs.ts";
import type { EventPage } from "../log/pages.ts";
import { type ConversationBinding, Remote } from "./stub.ts";

/** A stored conversation, as server code sees it. */
export class ConversationHandle<Output = Json> extends Verbs<Output> {
  /** A page of the log: `readEvents`, by the name of its route. */
  events(query?: EventsQuery): Promise<EventPage> {
    return this.readEvents(query);
  }
}

/**
 * Gives server code, such as a webhook or a cron handler, the verbs of one conversation. It acts as the owner,
 * unless `as(user)` says otherwise, and passes neither `auth` nor `limit`.
 *
 * @example
 * await conversation(env.CONVERSATION, { owner: "acme", id: ticketId }).send({ id: deliveryId, content });
 */
export function conversation<Output = Json>(
  binding: ConversationBinding,
  which: { owner: string; id: string },
): ConversationHandle<Output> {
  const remote = new Remote(binding, {
    owner: checkId("owner", which.owner, MAX_OWNER_CHARS),
    conversationId: checkId("id", which.id),
  });
  return new ConversationHandle((verb, input, user) => remote.command({ verb, input, user }));
}
