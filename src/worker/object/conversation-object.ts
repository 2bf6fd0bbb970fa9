import { DurableObject, tracing } from "cloudflare:workers";
import { type Agent, attach } from "../../agent/agent.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import { SMALL_BODY_BYTES, WATCHDOG_MS } from "../../common/limits.ts";
import { Conversation } from "../../conversation/conversation.ts";
import type { Span, SpanAttributes } from "../../conversation/host.ts";
import { ModelError } from "../../models/model.ts";
import { Gate, type Place } from "../gate.ts";
import { statedBytes } from "../incoming.ts";
import { checkBinding, withRetries } from "../remote.ts";
import { type ConversationInfo, errorResponse, type ObjectRequest, parseObjectName } from "../wire.ts";
import { serve } from "./adapter.ts";
import { Alarm } from "./alarm.ts";
import { type IndexBinding, titleOf } from "./conversation-index.ts";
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
  /** An R2 bucket for the conversation's files. Without one they are kept in its SQLite. */
  protected readonly files: R2Bucket | undefined;
  readonly #followers = new Followers(this.ctx);
  #awake: Awake | undefined;
  /** Changes to the index and erasures, which must not overtake one another. */
  #housekeeping: Promise<unknown> = Promise.resolve();
  #erasing: Promise<unknown> | undefined;

  /** Makes a new `Agent`. It is called once for each wake, when one is first needed. If it throws, the turn fails. */
  abstract createAgent(conversation: ConversationInfo): Agent<unknown> | Promise<Agent<unknown>>;

  override async fetch(request: Request): Promise<Response> {
    let place: Place | undefined;
    try {
      if (request.method === "GET") {
        const query = new URL(request.url).searchParams;
        return await this.#followers.watch(`${query.get("watcher")}`, Number(query.get("max")), query.has("wait"));
      }
      if (request.method === "PUT")
        return await receiveUpload(request, this.#info.owner, (upload) => this.#open(upload));
      // The Workers that send to an isolate's objects may each be in an isolate of their own.
      const bytes = statedBytes(request) ?? 0;
      if (bytes > SMALL_BODY_BYTES) {
        place = await bodies.enter(this.#info.owner, bytes);
        place.state = "arrived";
      }
      const body = await request.json<ObjectRequest>();
      return await serve(await this.#open(body), this.#followers, body);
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

  async #open({ indexed }: Pick<ObjectRequest, "indexed">): Promise<Conversation> {
    if (indexed && !this.index) {
      throw new TurnlogError(
        "misconfigured",
        "createApp has an `index`, so set `index` in your ConversationObject to the same binding.",
      );
    }
    return (await this.#wakeWhenErased()).conversation;
  }

  /** An erasure that a crash or the bucket has cut short is finished first, so nothing of it is ever read again. */
  async #wakeWhenErased(): Promise<Awake> {
    for (;;) {
      while (this.#erasing) await this.#erasing;
      if (this.#awake && !this.#awake.conversation.log.life.ended) return this.#awake;
      const bucket = this.files && new BucketFiles(this.ctx, this.files);
      if (!bucket?.isErasing) return this.#wake(bucket);
      await this.#erase(this.#info, bucket);
    }
  }

  #wake(bucket: BucketFiles | undefined): Awake {
    const { ctx } = this;
    const info = this.#info;
    const conversation: Conversation = new Conversation({
      ...info,
      journal: new SqliteJournal(ctx.storage),
      files: bucket ?? new SqliteFiles(ctx.storage),
      loadAgent: async () => attach(await this.createAgent(info), conversation),
      committed: (agenda, wroteSnapshot) => alarm.follow(agenda, wroteSnapshot),
      waitUntil: (work) => ctx.waitUntil(work),
      register:
        this.index &&
        ((text) => this.#inOrder(() => this.#inIndex(info, (index) => index.add(info.conversationId, titleOf(text))))),
      erase: () => this.#erase(info, bucket),
      trace,
    });
    const alarm = new Alarm(ctx.storage, conversation.agenda);
    conversation.log.feed.subscribers.add(this.#followers);
    this.#awake = { conversation, alarm };
    return this.#awake;
  }

  /** The bucket goes before the log, and that before the index: a crash may leave an empty conversation listed, never a stored one unlisted. */
  #erase(info: ConversationInfo, bucket: BucketFiles | undefined): Promise<void> {
    const { storage } = this.ctx;
    if (!bucket && usesBucket(storage)) report("files_left", { ...info, prefix: `${this.ctx.id}/` });
    // This takes the alarm too. Deleting that first could leave a running turn with no watchdog.
    const deleted = bucket
      ? bucket.erase(Date.now() + WATCHDOG_MS).then(() => storage.deleteAll())
      : storage.deleteAll();
    deleted.catch(() => {});
    const erased = this.#inOrder(async () => {
      await deleted;
      if (this.index) await this.#inIndex(info, (index) => index.remove(info.conversationId));
    });
    this.#erasing = this.#housekeeping.then(() => (this.#erasing = undefined));
    return erased;
  }

  #inIndex(
    { owner }: ConversationInfo,
    change: (index: ReturnType<IndexBinding["getByName"]>) => Promise<void>,
  ): Promise<void> {
    const binding = checkBinding(this.index);
    return withRetries(() => change(binding.getByName(owner)));
  }

  #inOrder(work: () => Promise<void>): Promise<void> {
    const done = this.#housekeeping.then(work);
    this.#housekeeping = done.catch(() => {});
    return done;
  }
}

/** Runs `work` in a Workers span. Of an exception only the kind is recorded, since its text may hold content. */
function trace<T>(name: string, attributes: SpanAttributes, work: (span: Span) => Promise<T>): Promise<T> {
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

const UNTRACED: Span = { setAttributes() {} };
