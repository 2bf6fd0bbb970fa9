// Passes a Worker's request to the protocol that handles it. A protocol sees the conversation only through the port
// that is made here.

import { TurnlogError } from "../../../common/error.ts";
import { toJson } from "../../../common/json.ts";
import { lastWaitOf } from "../../../kernel/commands/answer.ts";
import type { CommandName, Output } from "../../../kernel/commands/command.ts";
import { execute } from "../../../kernel/commands/dispatch.ts";
import type { Conversation } from "../../../kernel/conversation.ts";
import { isStored } from "../../../kernel/events/values.ts";
import { formatCursor } from "../../../kernel/log/feed.ts";
import { Follower } from "../../../kernel/log/follower.ts";
import { turnKey } from "../../../kernel/log/journal.ts";
import type { Log } from "../../../kernel/log/log.ts";
import { readState } from "../../../kernel/log/pages.ts";
import { historyCommitsBefore } from "../../../kernel/log/read.ts";
import { assertHasResult } from "../../../kernel/log/result.ts";
import type { State } from "../../../kernel/log/state.ts";
import { PROTOCOLS } from "../../../protocols/index.ts";
import { type ConversationPort, type Following, jsonResponse } from "../../../protocols/port.ts";
import { HANDOVER_HEADER, type Handover, type ObjectRequest, PARKED_HEADER } from "../wire.ts";
import type { Followers } from "./followers.ts";
import { isAsleep, nextCommit, openTurn, queuedOf } from "./sleep.ts";
import { openStream, type Stream, streamResponse } from "./streams.ts";

const PROTOCOL_OF_OP = new Map(PROTOCOLS.flatMap((protocol) => protocol.ops.map((op) => [op, protocol])));

export async function serve(
  conversation: Conversation,
  followers: Followers,
  request: ObjectRequest,
): Promise<Response> {
  const protocol = PROTOCOL_OF_OP.get(request.op);
  if (!protocol) {
    throw new TurnlogError("unavailable", "This conversation still runs the previous deploy. Send the request again.");
  }
  if (request.mark !== undefined && request.mark !== conversation.log.state.mark) {
    throw new TurnlogError("gone", "The conversation was erased.");
  }
  return protocol.serve(portOf(conversation, followers, request.base), request);
}

function portOf(conversation: Conversation, followers: Followers, base = ""): ConversationPort {
  const { log, stores, files } = conversation;
  const linked: ConversationPort["linked"] = (holder) => {
    if (base === "" || !holder.attachments?.some(isStored)) return holder;
    return {
      ...holder,
      attachments: holder.attachments.map((file) => (isStored(file) ? { ...file, url: base + file.url } : file)),
    };
  };
  const linkers: { [V in CommandName]?: (output: Output<V>) => Output<V> } = {
    state: (state) => ({ ...state, messages: state.messages.map(linked), queued: state.queued.map(linked) }),
    events: (page) => ({ ...page, events: page.events.map((event) => ({ ...event, desc: linked(event.desc) })) }),
  };
  return {
    async run(verb, input, user) {
      const output = await execute(conversation, verb, input, user);
      return (base && linkers[verb]?.(output)) || output;
    },
    catchUp() {
      conversation.advance();
      return conversation.loadStores();
    },

    state: log.state,
    live: log.feed,
    durable: () => log.durable(),
    assertOpen: () => log.life.check(),
    seqOfTurn: (id) => log.find(turnKey(id)),
    kindOfWait: (toolCallId) => lastWaitOf(log, toolCallId)?.kind,
    commitsBefore: (seq) => historyCommitsBefore(log, seq),
    messages: (query) => readState(log, query),

    publicEvent: (event) => stores.view(event),
    publicStores: () => stores.shown(),
    async initialStores() {
      // If the agent cannot be made, the turn reports that error.
      const agent = await conversation.loadAgent().catch(() => undefined);
      const shown = [...(agent?.stores.values() ?? [])].filter((store) => store.public);
      return Object.fromEntries(shown.map(({ name, initial }) => [name, toJson(initial)]));
    },

    linked,
    openFile: (url, user) => files.open(url, user),
    respond: streamResponse,

    async follow(following) {
      const open = (): Stream | Response => streamOf(conversation, followers, following);
      if (following.watcher !== undefined) return followers.keep(open());
      return parkedReceipt(log, following) ?? followers.admit("follower", following.limits, open);
    },
    asSender: (limits, work) =>
      followers.admit("sender", limits, async () => {
        const reply = await work();
        await conversation.loadStores();
        if (reply instanceof Response) return reply;
        return parkedReceipt(log, reply) ?? streamOf(conversation, followers, reply);
      }),
    async result(turn, { mayPark, mustPark, watcher, user }) {
      const { state } = log;
      conversation.advance();
      assertHasResult(state, turn);
      if (mustPark) return parked(state, turn);
      for (let open = mayPark ? openTurn(log, turn) : undefined; open !== undefined; open = openTurn(log, open)) {
        if (isAsleep(state, open)) {
          if (watcher !== undefined) followers.park(watcher, formatCursor(state, state), open);
          return parked(state, turn);
        }
        await nextCommit(log);
      }
      return jsonResponse(await execute(conversation, "result", { turn }, user));
    },
  };
}

/**
 * If the turn is asleep, returns the response that tells the Worker to wait for it, so that the object can leave
 * memory.
 */
function parkedReceipt(log: Log, { turn, mayPark }: Following): Response | undefined {
  const open = mayPark && turn !== undefined ? openTurn(log, turn) : undefined;
  return open !== undefined && isAsleep(log.state, open) ? parked(log.state, turn) : undefined;
}

function parked({ mark }: State, turn: string | undefined): Response {
  return jsonResponse({ turn }, 202, { [PARKED_HEADER]: mark });
}

function streamOf({ log, loadedAgent }: Conversation, followers: Followers, following: Following): Stream | Response {
  const { state } = log;
  const { turn, mayPark, watcher, limits, encoder } = following;
  const follower = new Follower(log, following);
  if (follower.ended) return new Response(null, { status: 204 });
  const asleep = (): { turn?: string } | undefined => {
    // While some events have not reached the follower yet, the state may already describe a later turn.
    if (log.feed.seq < state.seq) return undefined;
    const open = turn === undefined || queuedOf(state, turn) ? turn : state.turn?.id;
    return isAsleep(state, open) ? { turn: open } : undefined;
  };
  if (watcher !== undefined) return followers.stream(watcher, true, follower, encoder, limits, asleep);
  // Only a tool can put a turn to sleep.
  if (!mayPark || turn === undefined || loadedAgent?.hasTools === false) return openStream(follower, encoder, limits);
  const handover: Handover = { watcher: crypto.randomUUID(), turn, mark: state.mark };
  const stream = followers.stream(handover.watcher, false, follower, encoder, limits, asleep);
  stream.response.headers.set(HANDOVER_HEADER, encodeURIComponent(JSON.stringify(handover)));
  return stream;
}
