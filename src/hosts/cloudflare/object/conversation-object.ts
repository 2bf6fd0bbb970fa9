import { DurableObject } from "cloudflare:workers";
import { type Agent, attach } from "../../../agent/agent.ts";
import { describeCause, report, TurnlogError } from "../../../common/error.ts";
import { SMALL_BODY_BYTES } from "../../../common/limits.ts";
import type { Permit } from "../../../common/semaphore.ts";
import { afterFork, forkOf } from "../../../features/fork/copy.ts";
import { FEATURES } from "../../../features/index.ts";
import { isChildId } from "../../../features/sub-agents/children.ts";
import type { Transport } from "../../../kernel/commands/command.ts";
import { Conversation } from "../../../kernel/conversation.ts";
import type { EventDesc } from "../../../kernel/events/schema.ts";
import { bodySemaphore, statedBytes } from "../incoming.ts";
import { type ConversationBinding, Remote } from "../remote.ts";
import { callObject, checkBinding } from "../stubs.ts";
import { type ConversationInfo, errorResponse, type ObjectRequest, parseObjectName } from "../wire.ts";
import { serve } from "./adapter.ts";
import { Alarm } from "./alarm.ts";
import { CallDepth } from "./call-depth.ts";
import type { IndexBinding, IndexStub } from "./conversation-index.ts";
import { deleteAllButMark, markErasure, readErasureMark, unmarkErasure } from "./erasure.ts";
import { BucketFiles, SqliteFiles, usesBucket } from "./file-stores.ts";
import { Followers } from "./followers.ts";
import { Listing } from "./listing.ts";
import { SqliteJournal } from "./sqlite-journal.ts";
import { tracer } from "./tracer.ts";
import { receiveUpload } from "./uploads.ts";

const WAKE_RETRY_MS = 300_000;

const bodies = bodySemaphore();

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
  readonly #callDepth = new CallDepth();
  #awake: Awake | undefined;
  /** Changes to the index, which must not overtake one another. */
  #listing: Promise<unknown> = Promise.resolve();
  /** Settles when the storage is free for the next conversation, or the erasure has failed. It never rejects. */
  #erasing: Promise<unknown> | undefined;

  /**
   * Returns a new `Agent`. It is called when the agent is first needed after the object has started. If it throws, the
   * message or the turn fails.
   */
  abstract createAgent(conversation: ConversationInfo): Agent<unknown> | Promise<Agent<unknown>>;

  override async fetch(request: Request): Promise<Response> {
    let permit: Permit | undefined;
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
      // Each Worker bounds its own bodies, but the objects of one isolate may be called by Workers in many isolates.
      const bytes = statedBytes(request) ?? 0;
      if (bytes > SMALL_BODY_BYTES) permit = await bodies.acquire(this.#info.owner, bytes);
      const body = await request.json<ObjectRequest>();
      this.#callDepth.received(body.depth);
      return await serve(await this.#open(body, forkOf(body)), this.#followers, body);
    } catch (error) {
      return errorResponse(error);
    } finally {
      permit?.release();
    }
  }

  override async alarm(): Promise<void> {
    this.#callDepth.alarmFired();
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

  /** Finishes an interrupted erasure before it loads the conversation, so that no erased data is ever read again. */
  async #wakeWhenErased(): Promise<Awake> {
    for (;;) {
      while (this.#erasing) await this.#erasing;
      if (this.#awake && !this.#awake.conversation.log.life.ended) return this.#awake;
      const carryOver = readErasureMark(this.ctx.storage);
      if (!carryOver) return this.#wake();
      await this.#finishErasure(carryOver, this.#bucket());
    }
  }

  #wake(): Awake {
    const { ctx, conversations } = this;
    const info = this.#info;
    const { owner, conversationId } = info;
    const listing = this.#ownIndex && new Listing(conversationId, (call) => this.#inIndex(call));
    const bucket = this.#bucket();
    const transportTo =
      (binding: ConversationBinding, id: string): Transport =>
      (verb, input, user) =>
        this.#callDepth.call(
          verb,
          () => conversation.log.life.ended || alarm.ringNow(),
          (depth) => new Remote(binding, { owner, conversationId: id }, { depth }).command({ verb, input, user }),
        );
    let erased: Promise<void> | undefined;
    const conversation: Conversation = new Conversation(
      {
        ...info,
        journal: new SqliteJournal(ctx.storage),
        files: bucket ?? new SqliteFiles(ctx.storage),
        loadAgent: async (agent) =>
          attach(await this.createAgent(agent === undefined ? info : { ...info, agent }), conversation),
        conversations: conversations && ((id) => transportTo(conversations, id)),
        committed: (agenda, wroteSnapshot) => {
          alarm.follow(agenda, wroteSnapshot);
          listing?.committed(conversation);
        },
        waitUntil: (work) => ctx.waitUntil(work),
        sharesCaches: true,
        register: listing && ((text) => listing.add(text)),
        relist: listing && ((change) => listing.update(conversation.log, change)),
        // If this log only holds the effects of an erased conversation, that conversation's entry is already gone.
        erase: (carryOver) =>
          (erased ??= this.#erase(carryOver, bucket, listing?.hasAdded || !conversation.log.state.erased)),
        tracer,
      },
      FEATURES,
    );
    const alarm = new Alarm(ctx.storage, conversation.agenda);
    listing?.loaded(conversation.log);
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

  async #erase(carryOver: EventDesc[], bucket: BucketFiles | undefined, mayBeListed: boolean): Promise<void> {
    const { storage } = this.ctx;
    bucket?.close();
    if (carryOver.length === 0 && !usesBucket(storage) && !(mayBeListed && this.#ownIndex)) return storage.deleteAll();
    markErasure(storage, carryOver);
    await (await this.#finishErasure(carryOver, bucket)).inherited;
  }

  /** Requests wait until the conversation is gone from the bucket and the index, but not for its remaining effects. */
  #finishErasure(carryOver: EventDesc[], bucket: BucketFiles | undefined): Promise<{ inherited: Promise<void> }> {
    const info = this.#info;
    const finish = async (): Promise<{ inherited: Promise<void> }> => {
      if (bucket) await bucket.erase();
      else if (usesBucket(this.ctx.storage)) report("files_left", { ...info, prefix: `${this.ctx.id}/` });
      if (this.#ownIndex) await this.#inIndex((stub) => stub.remove(info.conversationId));
      return { inherited: this.#replaceWith(carryOver) };
    };
    const finished = finish();
    this.#erasing = finished.catch(() => {}).then(() => (this.#erasing = undefined));
    return finished;
  }

  /** The last step of a marked erasure. The log of carried-over effects is deleted too, once they have run. */
  #replaceWith(carryOver: EventDesc[]): Promise<void> {
    const { storage } = this.ctx;
    if (carryOver.length === 0) return storage.deleteAll();
    deleteAllButMark(storage);
    const { eraser, log } = this.#wake().conversation;
    const inherited = eraser.inherit(carryOver);
    this.ctx.waitUntil(inherited.catch(() => {}));
    // `inherit` has written the events by now, or else the failed write has closed the log.
    log.life.check();
    unmarkErasure(storage);
    return inherited;
  }

  #inIndex<T>(change: (index: IndexStub) => Promise<T>): Promise<T> {
    const done = this.#listing.then(() => callObject(checkBinding(this.index, "`index`"), this.#info.owner, change));
    this.#listing = done.catch(() => {});
    return done;
  }
}
