// Reaching a conversation's object from a Worker, for routes and for server code.

import { Verbs } from "../../agent/verbs.ts";
import { isErrorCode, TurnlogError } from "../../common/error.ts";
import type { Json } from "../../common/json.ts";
import { HTTP_LIMITS, type HttpLimits, MAX_OWNER_CHARS } from "../../common/limits.ts";
import { chunksOf, inlineBlob } from "../../features/files/file-kind.ts";
import { commandNamed } from "../../features/index.ts";
import type { FileCopy, FrameReader, Link } from "../../features/link.ts";
import type { CommandName, Output } from "../../kernel/commands/command.ts";
import { type EventsQuery, FileInput } from "../../kernel/events/inputs.ts";
import { checkId, parsePart } from "../../kernel/events/parse.ts";
import { type Attachment, type ErrorInfo, isInline, type NewFile, type User } from "../../kernel/events/values.ts";
import type { EventPage } from "../../kernel/log/pages.ts";
import type { Receipt } from "../../kernel/log/result.ts";
import type { FileOp } from "../../protocols/native/files.ts";
import type { NativeOp } from "../../protocols/native/ops.ts";
import { jsonResponse } from "../../protocols/port.ts";
import type { Command, Op, RemoteConversation } from "../../protocols/route.ts";
import { untilExpiry } from "./expiry.ts";
import { readFrames } from "./frames.ts";
import { type Binding, callObject, checkBinding } from "./stubs.ts";
import { relay, takeOver, type Watched } from "./watcher.ts";
import {
  type ConversationInfo,
  HANDOVER_HEADER,
  type Handover,
  type ObjectRequest,
  objectName,
  PARKED_HEADER,
  UPLOAD_HEADER,
  type UploadRequest,
} from "./wire.ts";

/** The Durable Object binding of a class that extends `ConversationObject`. */
export type ConversationBinding = Binding<{ fetch(url: string, init?: RequestInit): Promise<Response> }>;

export interface RemoteOptions {
  limits?: HttpLimits;
  indexed?: boolean;
  /** Aborts when the client has disconnected. */
  signal?: AbortSignal;
  /** Aborts when the caller's credentials expire, which ends streams and waits. */
  expiry?: AbortSignal;
  /** The path that the app is mounted at. */
  base?: string;
  /** This call's place in a chain of calls between objects. */
  depth?: number;
  /** Called when the object has answered, after which the request's body is no longer needed. */
  onAnswer?(): void;
}

/** One conversation's object. */
export class Remote implements RemoteConversation, Watched {
  readonly limits: HttpLimits;
  readonly signal: AbortSignal | undefined;
  readonly #binding: ConversationBinding;
  readonly #info: ConversationInfo;
  readonly #name: string;
  readonly #options: RemoteOptions;

  constructor(binding: ConversationBinding | undefined, info: ConversationInfo, options: RemoteOptions = {}) {
    this.limits = options.limits ?? HTTP_LIMITS;
    this.signal = options.signal;
    this.#binding = checkBinding(binding, "the conversations");
    this.#info = info;
    this.#name = objectName(info);
    this.#options = options;
  }

  /** The link that `Verbs` uses, which can also reach the owner's other conversations. */
  get link(): Link {
    const { owner, conversationId: id } = this.#info;
    const linkTo = (other: string): Link =>
      new Remote(this.#binding, { owner, conversationId: other }, this.#options).link;
    return {
      run: (verb, input, user) => this.command({ verb, input, user }),
      upload: (file, user, copy) => this.upload(file, user, copy),
      download: (url, user) => this.download(url, user),
      follow: (query) => this.#openFrames(query),
      family: { id, linkTo },
    };
  }

  fetch(request: ObjectRequest): Promise<Response> {
    const { indexed, base, depth } = this.#options;
    const body = JSON.stringify({ ...request, indexed, depth, base: base || undefined });
    const { verb, input } = request;
    return this.#send(
      "",
      { method: "POST", body },
      (verb && input && commandNamed(verb).isRepeatable?.(input)) ?? true,
    );
  }

  async command<V extends CommandName>(command: Command<V>): Promise<Output<V>> {
    const request = { op: "command", ...command };
    return (await unlessRefused(await this.#wait(request, () => request, false))).json();
  }

  async upload(file: NewFile, user: User | undefined, copy?: FileCopy): Promise<Attachment> {
    const { name } = parsePart(FileInput, { mediaType: file.mediaType, name: file.name });
    const { mediaType, chunks, size } = chunksOf(file);
    const request: UploadRequest = {
      mediaType,
      name,
      size,
      user: user && { id: user.id },
      copy,
      indexed: this.#options.indexed,
    };
    const headers = { [UPLOAD_HEADER]: encodeURIComponent(JSON.stringify(request)) };
    const { readable: body, writable } = new IdentityTransformStream();
    const pipe = async (): Promise<void> => {
      if (chunks instanceof ReadableStream) return chunks.pipeTo(writable);
      const writer = writable.getWriter();
      for await (const chunk of chunks) await writer.write(chunk);
      await writer.close();
    };
    // If either side breaks off, the object's answer says so.
    pipe().catch(() => writable.abort().catch(() => {}));
    return (await unlessRefused(await this.#send("", { method: "PUT", headers, body }, false))).json();
  }

  async download(url: string, user: User | undefined): Promise<Blob> {
    if (isInline(url)) return inlineBlob({ url });
    const request: FileOp = { op: "file", url, user };
    return (await unlessRefused(await this.fetch(request))).blob();
  }

  follow(request: Op): Promise<Response> {
    return untilExpiry(relay(this, request), this.#options.expiry, request.breaksIfCut);
  }

  wait(request: Op, again: (turn: string) => Op, wasAccepted = false): Promise<Response> {
    return untilExpiry(this.#wait(request, again, wasAccepted), this.#options.expiry, request.breaksIfCut);
  }

  /** Makes the request that `GET /chat/:id/events` makes, so the object sleeps whenever it would under that route. */
  async #openFrames({ after, ...query }: EventsQuery): Promise<FrameReader | undefined> {
    const request: NativeOp = { op: "follow", ...query, after: after?.toString(), limits: this.limits };
    const left = new AbortController();
    const remote = new Remote(this.#binding, this.#info, { ...this.#options, signal: left.signal });
    const opened = query.turn === undefined ? remote.follow(request) : remote.wait(request, () => request);
    const { status, body } = await unlessRefused(await opened);
    return status === 204 || !body ? undefined : readFrames(body, () => left.abort());
  }

  async #wait(request: Op, again: (turn: string) => Op, wasAccepted: boolean): Promise<Response> {
    const response = await this.fetch({ ...request, mayPark: true });
    this.#options.onAnswer?.();
    if (wasAccepted) Reflect.deleteProperty(request, "input");
    const offered = response.headers.get(HANDOVER_HEADER);
    if (offered !== null) {
      const { watcher, turn, mark }: Handover = JSON.parse(decodeURIComponent(offered));
      return takeOver(this, { ...again(turn), mayPark: true, mark }, watcher, response);
    }
    const mark = response.headers.get(PARKED_HEADER);
    if (mark === null) return response;
    const receipt = await response.json<Receipt>();
    const reply = await relay(this, { ...again(receipt.turn), mayPark: true, mark });
    return wasAccepted && reply.status === 429 ? jsonResponse(receipt, 202) : reply;
  }

  watch(watcher: string, isWait: boolean, joins: boolean): Promise<Response> {
    const { maxFollowers, maxWaits } = this.limits;
    const query = `?watcher=${watcher}&max=${isWait ? `${maxWaits}&wait` : maxFollowers}${joins ? "&joins" : ""}`;
    return this.#send(query, { headers: { Upgrade: "websocket" } }, true);
  }

  #send(query: string, init: RequestInit, mayRepeat: boolean): Promise<Response> {
    return callObject(this.#binding, this.#name, (stub) => stub.fetch(`http://object/${query}`, init), mayRepeat);
  }
}

async function unlessRefused(response: Response): Promise<Response> {
  if (response.ok) return response;
  const { error } = await response.json<{ error: ErrorInfo }>();
  throw new TurnlogError(isErrorCode(error.code) ? error.code : "internal", error.message);
}

/** A stored conversation, as server code sees it. */
export class ConversationHandle<Output = Json> extends Verbs<Output> {
  /** Reads a page of the log. This is `readEvents` under the name of its HTTP route. */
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
  return new ConversationHandle(remote.link);
}
