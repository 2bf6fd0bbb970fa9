import { type Json, toJson } from "../common/json.ts";
import { HTTP_LIMITS } from "../common/limits.ts";
import { ForkInput, makeFork } from "../features/fork/make-fork.ts";
import type { AppendedMessage } from "../features/import/input.ts";
import { commandNamed, withCommandIds } from "../features/index.ts";
import type { Link } from "../features/link.ts";
import type { CommandName, Input, Output } from "../kernel/commands/command.ts";
import type { Store } from "../kernel/definition/store.ts";
import type {
  AnswerInput,
  CancelInput,
  EventsQuery,
  MessageLike,
  RegenerateInput,
  StateQuery,
  StepInput,
} from "../kernel/events/inputs.ts";
import { checkDepth, parseValue } from "../kernel/events/parse.ts";
import type { AgentEvent, StoredEvent } from "../kernel/events/schema.ts";
import type { Attachment, NewFile, User } from "../kernel/events/values.ts";
import type { ConversationState, EventPage } from "../kernel/log/pages.ts";
import type { PastRequest } from "../kernel/log/requests.ts";
import type { Receipt, TurnResult } from "../kernel/log/result.ts";
import { type FollowOptions, followEvents } from "./follow.ts";

type AnswerLike = Omit<AnswerInput, "params" | "result" | "progress"> & { params?: object; result?: unknown };

/** How a suspended call's work has ended, or how far it has got. */
export type Report = { result: unknown; attachments?: Attachment[] } | { error: string } | { progress: unknown };

function inputOf(message: MessageLike | string): MessageLike {
  return typeof message === "string" ? { content: message } : message;
}

/**
 * The methods of one conversation. `Agent` has them, and so does the handle that `conversation` gives server code. A
 * request that is refused throws a `TurnlogError`. A turn that fails does not throw: its result has `reason: "failed"`.
 */
export class Verbs<Result = Json> {
  readonly #link: Link;
  readonly #user: User | undefined;

  constructor(link: Link, user?: User) {
    this.#link = link;
    this.#user = user;
  }

  /** The same conversation, acting as `user`. The default is the owner. */
  as(user: User): Verbs<Result> {
    return new Verbs(this.#link, user);
  }

  /** Runs a turn, and resolves at its end. */
  async userMessage(message: MessageLike | string): Promise<TurnResult<Result>> {
    return this.result((await this.send(message)).turn);
  }

  /** Queues a message, and resolves as soon as it is stored. */
  async send(message: MessageLike | string): Promise<Receipt> {
    return this.#send("send", inputOf(message));
  }

  /** Adds a message to the running turn, between its steps. If none is running, it starts one. */
  async steer(message: Omit<MessageLike, "at"> | string): Promise<Receipt> {
    return this.#send("external", { ...inputOf(message), type: "UserMessage" });
  }

  /** Leaves a private notice for the model to read at its next step. It starts no turn. */
  async notify(content: string, id?: string): Promise<void> {
    await this.#send("external", { type: "Diagnostics", content, id });
  }

  /** Runs a turn with no new message. */
  async step(input: StepInput = {}): Promise<TurnResult<Result>> {
    return this.result((await this.#send("step", input)).turn);
  }

  /** Answers the last message again, or an earlier or edited one. What came after it leaves the history. */
  async regenerate(input: Omit<RegenerateInput, "meta"> & { meta?: object } = {}): Promise<TurnResult<Result>> {
    return this.result((await this.#send("regenerate", input)).turn);
  }

  /**
   * Answers a call that waits. While other calls still wait, the result is `waiting`. The last answer runs a new turn.
   */
  async answer(toolCallId: string, answer: AnswerLike): Promise<TurnResult<Result>> {
    return this.#resultOfAnswers(await this.sendAnswer(toolCallId, answer));
  }

  /**
   * Answers several calls that wait, nested or not, in one commit. If one answer is refused, none is stored.
   *
   * @example
   * await chat.answerAll(Object.fromEntries(pendingCalls.map(({ id }) => [id, { approved: true }])));
   */
  async answerAll(
    answers: Record<string, Omit<AnswerLike, "id" | "body">>,
    turn: StepInput = {},
  ): Promise<TurnResult<Result>> {
    return this.#resultOfAnswers(await this.#send("answerAll", { ...turn, answers }));
  }

  async #resultOfAnswers({ turn, pendingCalls }: Receipt): Promise<TurnResult<Result>> {
    const result = await this.result(turn);
    return pendingCalls ? { ...result, pendingCalls } : result;
  }

  /** Answers a call that waits, and resolves as soon as that is stored. */
  async sendAnswer(toolCallId: string, answer: AnswerLike): Promise<Receipt> {
    return this.#send("answer", { ...answer, toolCallId });
  }

  /**
   * Reports a suspended call's progress or outcome, and resolves as soon as that is stored. Sending the same outcome
   * twice is harmless.
   */
  async report(toolCallId: string, report: Report): Promise<Receipt> {
    return this.sendAnswer(
      toolCallId,
      "result" in report ? { ...report, result: report.result ?? null } : { error: undefined, ...report },
    );
  }

  /**
   * Adds messages to the history, and runs no model or hook. A message whose `id` is already in the history is skipped.
   */
  async append(messages: readonly AppendedMessage[]): Promise<{ ids: string[] }> {
    return this.#send("append", { messages });
  }

  /** Cancels the running turn and every sub-agent. Until `resume`, messages are stored and no model answers. */
  async pause(): Promise<void> {
    await this.#call("pause", { paused: true });
  }

  /** Ends a pause, so that the model answers again. */
  async resume(): Promise<void> {
    await this.#call("pause", { paused: false });
  }

  /** Names the conversation in its owner's list. */
  async setTitle(title: string): Promise<void> {
    await this.#send("setTitle", { title });
  }

  /** Makes a new conversation with the history, stores and files as they were after a turn. */
  async fork(input: ForkInput = {}): Promise<{ id: string }> {
    return makeFork(this.#link, parseValue(ForkInput, input), this.#user);
  }

  /** Every event so far, read a page at a time. With `private`, it is all that `replay` needs. */
  async *export(query: Pick<EventsQuery, "private"> = {}): AsyncGenerator<StoredEvent> {
    for (let page: EventPage | undefined; page?.more ?? true; ) {
      page = await this.readEvents({ private: query.private, after: page?.cursor });
      yield* page.events;
    }
  }

  /** Cancels a turn or a suspended call. With no argument: the running turn and the messages that wait, but no schedule or background call. */
  async cancel(input: CancelInput = {}): Promise<{ cancelled: string[] }> {
    return this.#send("cancel", input);
  }

  /** Waits for a turn's end. It works for turns that ended long ago too. */
  result(turn: string): Promise<TurnResult<Result>>;
  result(turn: string): Promise<TurnResult<unknown>> {
    return this.#call("result", { turn });
  }

  /** The status, the newest messages, the calls that wait and the queue. */
  async state(query: StateQuery = {}): Promise<ConversationState> {
    return this.#send("state", query);
  }

  /** A page of the log. */
  async readEvents(query: EventsQuery = {}): Promise<EventPage> {
    return this.#send("events", query);
  }

  /**
   * The events so far, and then each new one as it happens, deltas included. With `turn`, it ends with that turn. It
   * resumes by itself after a restart. On `StepRetried`, drop the text so far, because the reply starts again.
   *
   * @example
   * const { turn } = await chat.send("Write a haiku.");
   * for await (const { desc } of chat.follow({ turn })) {
   *   if (desc.type === "AssistantMessageDelta") console.log(desc.content);
   * }
   */
  follow(options: FollowOptions = {}): AsyncGenerator<AgentEvent, void> {
    return followEvents(this.#link, options, this.#user);
  }

  /** What the model was sent for the reply at `seq`, and what had changed in it since the previous request. */
  async readRequest(seq: number): Promise<PastRequest> {
    return this.#call("request", { seq });
  }

  /** A store's value, public or not. */
  getStore<Value = Json>(store: Store<Value> | string): Promise<Value>;
  getStore(store: Store | string): Promise<unknown> {
    return this.#call("getStore", { name: nameOf(store), private: true });
  }

  /** Replaces a store's value. The value has to fit the store's schema. */
  async setStore<Value>(store: Store<Value> | string, value: NoInfer<Value>): Promise<void> {
    checkDepth(value, HTTP_LIMITS.maxJsonDepth);
    await this.#call("setStore", { name: nameOf(store), value: toJson(value) });
  }

  /**
   * Stores a file, and returns the attachment to send with a message. The file is deleted if no message uses it within
   * a day.
   */
  upload(file: NewFile): Promise<Attachment> {
    return this.#link.upload(file, this.#user);
  }

  /** The bytes of an attachment of this conversation. */
  readFile({ url }: Pick<Attachment, "url">): Promise<Blob> {
    return this.#link.download(url, this.#user);
  }

  /**
   * Removes one message's text, `meta` and files for good or, for an admin, every occurrence of a text, in sub-agents too.
   *
   * @example
   * const { found } = await chat.redact({ text: "4111 1111 1111 1111" });
   */
  async redact(input: { messageId: string } | { text: string }): Promise<{ found: boolean }> {
    return this.#send("redact", input);
  }

  /** Aborts whatever is running, and deletes the conversation. */
  async erase(): Promise<void> {
    await this.#call("erase", {});
  }

  /** Checks what the caller has given against the command's schema, and sends the command. */
  #send<Name extends CommandName>(name: Name, given: object): Promise<Output<Name>> {
    const { schema } = commandNamed(name);
    if (!schema) throw new Error(`The command "${name}" takes no input from callers.`);
    return this.#call(name, withCommandIds(name, parseValue(schema, given)));
  }

  #call<V extends CommandName>(verb: V, input: Input<V>): Promise<Output<V>> {
    return this.#link.run(verb, input, this.#user);
  }
}

function nameOf(store: Store | string): string {
  return typeof store === "string" ? store : store.name;
}
