import { DurableObject, tracing } from "cloudflare:workers";
import { type Agent, attach } from "../../agent/agent.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import { SMALL_BODY_BYTES } from "../../common/limits.ts";
import { forkOf } from "../../conversation/commands.ts";
import { Conversation } from "../../conversation/conversation.ts";
import { afterFork } from "../../conversation/fork.ts";
import type { SpanAttributes, TraceSpan } from "../../conversation/host.ts";
import { isChildId } from "../../conversation/news.ts";
import type { EventDesc } from "../../events/schema.ts";
import { FEATURES } from "../../features/index.ts";
import { ModelError } from "../../models/model.ts";
import { Gate, type Place } from "../gate.ts";
import { statedBytes } from "../incoming.ts";
import { type ConversationBinding, Remote } from "../remote.ts";
import { callObject, checkBinding } from "../stubs.ts";
import { type ConversationInfo, errorResponse, type ObjectRequest, parseObjectName } from "../wire.ts";
import { serve } from "./adapter.ts";
import { Alarm } from "./alarm.ts";
import { type IndexBinding, type IndexStub, titleOf } from "./conversation-index.ts";
import { markErasure, markedErasure } from "./erasure.ts";
import { BucketFiles, SqliteFiles, usesBucket } from "./file-stores.ts";
import { Followers } from "./followers.ts";
import { SqliteJournal } from "./sqlite-journal.ts";
import { receiveUpload } from "./uploads.ts";

const WAKE_RETRY_MS = 300_000;

const bodies = new Gate();

interface Awake {
  conversation: Conversation;
  alarm: Alarm;
}

/**
 * One conversation: its log, and the place where its turns run. Extend it, and give the class SQLite storage.
 * It owns the object's `fetch` and its alarm.
 *
 * @example
 * export class Conversation extends ConversationObject<Env> {
 *   createAgent() {
 *     return new Agent({ model: chatCompletionsModel({ … }), instructions: "You do sums.", tools: [add] });
 *   }
 * }
 */
export abstract class ConversationObject<Env = unknown> extends DurableObject<Env> {
  /** The binding of a `ConversationIndex`, if conversations are to be listed. */
  protected readonly index: IndexBinding | undefined;
  /** This class's own binding, if its agents have sub-agents. */
  protected readonly conversations: ConversationBinding | undefined;
  /** An R2 bucket for the conversation's files. Without one they are kept in its SQLite. */
  protected readonly files: R2Bucket | undefined;
  readonly #followers = new Followers(this.ctx);
  #awake: Awake | undefined;
  /** Changes to the index, which must not overtake one another. */
  #listing: Promise<unknown> = Promise.resolve();
  /** Settles when the storage is free for the next conversation, or the erasure has failed. It never rejects. */
  #erasing: Promise<unknown> | undefined;

  /** Makes a new `Agent`. It is called once for each wake, when one is first needed. If it throws, the turn fails. */
  abstract createAgent(conversation: ConversationInfo): Agent<unknown> | Promise<Agent<unknown>>;

  override async fetch(request: Request): Promise<Response> {
    let place: Place | undefined;
    try {
      if (request.method === "GET") {
        const query = new URL(request.url).searchParams;
        return await this.#followers.watch(
          `${query.get("watcher")}`,
          Number(query.get("max")),
          query.has("wait"),
          query.has("joins"),
        );
      }
      if (request.method === "PUT")
        return await receiveUpload(request, this.#info.owner, (upload) => this.#open(upload, upload.copy?.fork));
      // The Workers that send to an isolate's objects may each be in an isolate of their own.
      const bytes = statedBytes(request) ?? 0;
      if (bytes > SMALL_BODY_BYTES) {
        place = await bodies.enter(this.#info.owner, bytes);
        place.state = "arrived";
      }
      const body = await request.json<ObjectRequest>();
      return await serve(await this.#open(body, forkOf(body)), this.#followers, body);
    } catch (error) {
      return errorResponse(error);
    } finally {
      place?.leave();
    }
  }

  override async alarm(): Promise<void> {
    try {
      const { conversation, alarm } = await this.#wakeWhenErased();
      alarm.ring(conversation);
    } catch (error) {
      // The platform's own retries end after two minutes, and a deploy that can read the log may take longer.
      report("wake_failed", { object: this.ctx.id.name, cause: describeCause(error) });
      await this.ctx.storage.setAlarm(Date.now() + WAKE_RETRY_MS);
    }
  }

  /** A follower has left. The runtime answers its close frame, and nothing else refers to the socket. */
  override webSocketClose(): void {}

  get #info(): ConversationInfo {
    return parseObjectName(this.ctx.id.name);
  }

  async #open({ indexed }: Pick<ObjectRequest, "indexed">, fork: string | undefined): Promise<Conversation> {
    if (indexed && !this.index) {
      throw new TurnlogError(
        "misconfigured",
        "createApp has an `index`, so set `index` in your ConversationObject to the same binding.",
      );
    }
    return afterFork(async () => (await this.#wakeWhenErased()).conversation, fork);
  }

  /** An erasure that was cut short is finished first, so nothing of it is ever read again. */
  async #wakeWhenErased(): Promise<Awake> {
    for (;;) {
      while (this.#erasing) await this.#erasing;
      if (this.#awake && !this.#awake.conversation.log.life.ended) return this.#awake;
      const remnant = markedErasure(this.ctx.storage);
      if (!remnant) return this.#wake();
      await this.#finishErasure(remnant, this.#bucket());
    }
  }

  #wake(): Awake {
    const { ctx, conversations } = this;
    const info = this.#info;
    const { owner, conversationId } = info;
    const index = this.#ownIndex;
    const bucket = this.#bucket();
    let hasRegistered = false;
    let erased: Promise<void> | undefined;
    const conversation: Conversation = new Conversation(
      {
        ...info,
        journal: new SqliteJournal(ctx.storage),
        files: bucket ?? new SqliteFiles(ctx.storage),
        loadAgent: async (agent) =>
          attach(await this.createAgent(agent === undefined ? info : { ...info, agent }), conversation),
        conversations: conversations && ((id) => new Remote(conversations, { owner, conversationId: id }).link.run),
        committed: (agenda, wroteSnapshot) => alarm.follow(agenda, wroteSnapshot),
        waitUntil: (work) => ctx.waitUntil(work),
        register:
          index &&
          ((text) => {
            hasRegistered = true;
            return this.#inIndex((stub) => stub.add(conversationId, titleOf(text)));
          }),
        relist: index && ((change) => this.#inIndex((stub) => stub.update(conversationId, change))),
        // The entry of the conversation that left a remnant is gone already.
        erase: (remnant) => (erased ??= this.#erase(remnant, bucket, hasRegistered || !conversation.log.state.erased)),
        trace,
      },
      FEATURES,
    );
    const alarm = new Alarm(ctx.storage, conversation.agenda);
    conversation.log.feed.subscribers.add(this.#followers);
    this.#awake = { conversation, alarm };
    return this.#awake;
  }

  /** A sub-agent is never listed. */
  get #ownIndex(): IndexBinding | undefined {
    return this.index && !isChildId(this.#info.conversationId) ? this.index : undefined;
  }

  #bucket(): BucketFiles | undefined {
    return this.files && new BucketFiles(this.ctx, this.files);
  }

  async #erase(remnant: EventDesc[], bucket: BucketFiles | undefined, mayBeListed: boolean): Promise<void> {
    const { storage } = this.ctx;
    bucket?.close();
    if (!usesBucket(storage) && !(mayBeListed && this.#ownIndex)) return this.#replaceWith(remnant);
    markErasure(storage, remnant);
    await (await this.#finishErasure(remnant, bucket)).inherited;
  }

  /** Requests wait until the bucket and the index are rid of the conversation, but not for what it still owes. */
  #finishErasure(remnant: EventDesc[], bucket: BucketFiles | undefined): Promise<{ inherited: Promise<void> }> {
    const info = this.#info;
    const finish = async (): Promise<{ inherited: Promise<void> }> => {
      if (bucket) await bucket.erase();
      else if (usesBucket(this.ctx.storage)) report("files_left", { ...info, prefix: `${this.ctx.id}/` });
      if (this.#ownIndex) await this.#inIndex((stub) => stub.remove(info.conversationId));
      const inherited = this.#replaceWith(remnant);
      this.ctx.waitUntil(inherited.catch(() => {}));
      return { inherited };
    };
    const finished = finish();
    this.#erasing = finished.catch(() => {}).then(() => (this.#erasing = undefined));
    return finished;
  }

  /** Deletes all storage, the alarm included, and writes the remnant in the same tick, so that the two commit together. */
  async #replaceWith(remnant: EventDesc[]): Promise<void> {
    await Promise.all([this.ctx.storage.deleteAll(), this.#wake().conversation.eraser.inherit(remnant)]);
  }

  #inIndex(change: (index: IndexStub) => Promise<void>): Promise<void> {
    const done = this.#listing.then(() => callObject(checkBinding(this.index, "`index`"), this.#info.owner, change));
    this.#listing = done.catch(() => {});
    return done;
  }
}

/** Runs `work` in a Workers span. Of an exception only the kind is recorded, since its text may hold content. */
function trace<T>(name: string, attributes: SpanAttributes, work: (span: TraceSpan) => Promise<T>): Promise<T> {
  return tracing.enterSpan(name, async (span) => {
    if (!span.isTraced) return work(UNTRACED);
    span.setAttributes(attributes);
    try {
      return await work(span);
    } catch (error) {
      span.setAttribute(
        "error.type",
        error instanceof ModelError ? error.code : error instanceof Error ? error.name : "_OTHER",
      );
      throw error;
    }
  });
}

const UNTRACED: TraceSpan = { setAttributes() {} };
