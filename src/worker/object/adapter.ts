// Where a Worker's request meets the conversation. Wire formats see no more of it than the port that is made here.

import { TurnlogError } from "../../common/error.ts";
import { toJson } from "../../common/json.ts";
import type { Output, Verb } from "../../conversation/commands.ts";
import type { Conversation } from "../../conversation/conversation.ts";
import { execute } from "../../conversation/execute.ts";
import { formatCursor, type Subscriber } from "../../log/feed.ts";
import { Follower } from "../../log/follower.ts";
import { callKey, turnKey, visibleCommitsBefore } from "../../log/journal.ts";
import type { Log } from "../../log/log.ts";
import { isDue } from "../../log/messages.ts";
import { readState } from "../../log/pages.ts";
import { type Queued, type State, statusOf } from "../../log/state.ts";
import { isStored } from "../../models/attachments.ts";
import { PROTOCOLS } from "../../protocols/index.ts";
import { type ConversationPort, type Following, jsonResponse } from "../../protocols/port.ts";
import { type ObjectRequest, PARKED_HEADER } from "../wire.ts";
import { type Followers, openStream, type Stream, streamResponse } from "./followers.ts";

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
  const linkers: { [V in Verb]?: (output: Output<V>) => Output<V> } = {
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
    hasWaited: (toolCallId) => log.find(callKey(toolCallId)) !== undefined,
    commitsBefore: (seq) => visibleCommitsBefore(log, seq),
    messages: (query) => readState(log, query),

    publicEvent: (event) => stores.view(event),
    publicStores: () => stores.shown(),
    async initialStores() {
      // If the agent cannot be made, the turn says so.
      const agent = await conversation.loadAgent().catch(() => undefined);
      const shown = [...(agent?.stores.values() ?? [])].filter((store) => store.public);
      return Object.fromEntries(shown.map(({ name, initial }) => [name, toJson(initial)]));
    },

    linked,
    openFile: (url, user) => files.open(url, user),
    respond: streamResponse,

    async follow(following) {
      const { turn, watcher, limits } = following;
      if (watcher === undefined) {
        return parkedReceipt(log, following) ?? followers.admit("follower", limits, () => streamOf(log, following));
      }
      const follower = new Follower(log, following);
      if (follower.ended) return new Response(null, { status: 204 });
      return followers.streamTo(watcher, follower, following, () => isAsleep(log.state, turn));
    },
    asSender: (limits, work) =>
      followers.admit("sender", limits, async () => {
        const reply = await work();
        await conversation.loadStores();
        return reply instanceof Response ? reply : (parkedReceipt(log, reply) ?? streamOf(log, reply));
      }),
    async result(turn, { mayPark, mustPark, watcher }) {
      conversation.advance();
      if (mustPark) return parked(log.state, turn);
      // The turn ahead of a queued message may end in calls that wait.
      while (mayPark && queuedOf(log.state, turn)) {
        const receipt = parkedReceipt(log, { turn, mayPark });
        if (receipt && watcher !== undefined) followers.park(watcher, formatCursor(log.state, log.state), turn);
        if (receipt) return receipt;
        await nextEvent(log);
      }
      return jsonResponse(await execute(conversation, "result", { turn }, undefined));
    },
  };
}

/** A notice is queued too, but never gets a turn. */
function queuedOf({ queue }: State, turn: string): Queued | undefined {
  return queue.find(({ messageId, kind }) => messageId === turn && kind !== "diagnostics");
}

/** Whether there is nothing to tell of the turn, or of the whole conversation, until the alarm or a request comes. */
function isAsleep(state: State, turn: string | undefined): boolean {
  const now = Date.now();
  const isRunning = statusOf(state, now) === "running";
  if (turn === undefined) return !isRunning;
  const queued = queuedOf(state, turn);
  return queued !== undefined && !(isRunning && isDue(queued, now));
}

/** What hands the wait for a turn over to the Worker, if the turn is asleep and the Worker can take it. */
function parkedReceipt({ state }: Log, { turn, mayPark }: Pick<Following, "turn" | "mayPark">): Response | undefined {
  return mayPark && isAsleep(state, turn) ? parked(state, turn) : undefined;
}

function parked({ mark }: State, turn: string | undefined): Response {
  return jsonResponse({ turn }, 202, { [PARKED_HEADER]: mark });
}

function streamOf(log: Log, following: Following): Stream | Response {
  const follower = new Follower(log, following);
  return follower.ended
    ? new Response(null, { status: 204 })
    : openStream(follower, following.encoder, following.limits);
}

function nextEvent(log: Log): Promise<void> {
  log.life.check();
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const subscriber: Subscriber = {
    push([event]) {
      if (event?.seq !== undefined) resolve();
    },
    close: reject,
  };
  log.feed.subscribers.add(subscriber);
  return promise.finally(() => log.feed.subscribers.delete(subscriber));
}
