// A call of a server's tool, through its rounds of questions, to its result or its task.

import { type CallToolResult, isInputRequiredResult, UrlElicitationRequiredError } from "@modelcontextprotocol/client";
import { sleep } from "../common/async.ts";
import type { Json } from "../common/json.ts";
import { MCP_LIMITS } from "../common/limits.ts";
import type { ToolContext } from "../kernel/definition/context.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import { MAY_HAVE_HAPPENED } from "../kernel/ending.ts";
import type { Connection } from "./connection.ts";
import { Exchange } from "./exchange.ts";
import type { ListedTool } from "./listing.ts";
import { type Answers, askAll, questionsOf, type ServerQuestion } from "./questions.ts";
import { ResponseTooLarge } from "./response-limit.ts";
import { resultOf } from "./result.ts";
import { assertSameServer, step, whyNotRun } from "./steps.ts";
import { followTask, handleOf, type TaskHandle } from "./tasks.ts";
import { isRefusal } from "./transport.ts";

/** A server that wants the call again, but has no question, gets it after this long. */
const RETRY_DELAY_MS = 250;

/**
 * How the server needs the answers. With `again` they go with the call, which is sent again. With `live` they go to the
 * request that is still open. With `visit`, the call is sent again as it was, once the user has visited an address.
 */
type Asking = { kind: "again" | "live" | "visit"; questions: ServerQuestion[]; requestState: string | null };
type Reply = Asking | { kind: "task"; task: TaskHandle } | { kind: "done" };

/** The exchanges whose server waits for an answer, by the id of their call. */
export type HeldExchanges = Map<string, Exchange>;

export class Call {
  readonly #connection: Connection;
  readonly #listed: ListedTool;
  readonly #params: Record<string, unknown>;
  readonly #context: ToolContext;
  readonly #held: HeldExchanges;
  /** The result is kept here and not recorded with its step, because the handler ends without another wait. */
  #result: CallToolResult = { content: [] };

  constructor(
    connection: Connection,
    listed: ListedTool,
    params: Record<string, unknown>,
    context: ToolContext,
    held: HeldExchanges,
  ) {
    this.#connection = connection;
    this.#listed = listed;
    this.#params = params;
    this.#context = context;
    this.#held = held;
  }

  async run(): Promise<CallToolResult> {
    const connection = this.#connection;
    const context = this.#context;
    await assertSameServer(connection, context);
    let asking: Asking | undefined;
    let answers: Answers = {};
    for (let round = 0; round <= MCP_LIMITS.maxRounds; round++) {
      const reply = await step(connection, context, `call:${round}`, () => this.#send(asking, answers));
      if (reply.kind === "done") return resultOf(connection, this.#result, context);
      if (reply.kind === "task")
        return resultOf(connection, await followTask(connection, reply.task, context), context);
      asking = reply;
      answers = await askAll(
        context,
        reply.questions,
        reply.kind === "live" ? MCP_LIMITS.liveQuestionTimeoutMs : undefined,
      );
      if (reply.kind === "visit" && Object.values(answers).some(({ action }) => action !== "accept"))
        throw new ToolError("The user did not visit the address that the tool's server needs. The call was not run.");
    }
    this.#takeHeld()?.abort();
    throw new ToolError(
      `The tool's server did not finish the call: it needed over ${MCP_LIMITS.maxRounds} rounds of input.`,
    );
  }

  async #send(asking: Asking | undefined, answers: Answers): Promise<Reply & Json> {
    if (asking?.questions.length === 0) await sleep(RETRY_DELAY_MS, this.#context.signal);
    const exchange = asking?.kind === "live" ? this.#resume(answers) : this.#start(asking, answers);
    try {
      const outcome = await exchange.next(this.#context);
      if (outcome.kind === "task") return { kind: "task", task: handleOf(this.#connection, outcome.task) };
      if (outcome.kind === "question") {
        const questions = questionsOf({ live: outcome.request });
        this.#held.set(this.#context.toolCallId, exchange);
        return { kind: "live", questions, requestState: null };
      }
      const { result } = outcome;
      if (isInputRequiredResult(result)) {
        const { inputRequests = {}, requestState } = result;
        return {
          kind: "again",
          questions: questionsOf(inputRequests, requestState),
          requestState: requestState ?? null,
        };
      }
      this.#result = result;
      return { kind: "done" };
    } catch (error) {
      exchange.abort(error);
      if (!(error instanceof UrlElicitationRequiredError)) throw this.#failure(error, asking);
      const requests = error.elicitations.map((params) => ({ method: "elicitation/create", params }));
      return { kind: "visit", questions: questionsOf(Object.fromEntries(requests.entries())), requestState: null };
    }
  }

  #start(asking: Asking | undefined, answers: Answers): Exchange {
    const input = asking?.kind === "again" && {
      ...(asking.questions.length > 0 && { inputResponses: answers }),
      ...(asking.requestState !== null && { requestState: asking.requestState }),
    };
    return new Exchange(this.#connection, this.#listed, {
      name: this.#listed.toolId,
      arguments: this.#params,
      ...input,
    });
  }

  #resume(answers: Answers): Exchange {
    const exchange = this.#takeHeld();
    if (!exchange)
      throw new ToolError(
        `The connection to the tool's server ended while its question waited, so the answer was not sent. The call was not repeated. ${MAY_HAVE_HAPPENED}`,
        { code: "outcome_unknown" },
      );
    exchange.answer(answers.live ?? { action: "cancel" });
    return exchange;
  }

  #takeHeld(): Exchange | undefined {
    const { toolCallId } = this.#context;
    const exchange = this.#held.get(toolCallId);
    this.#held.delete(toolCallId);
    return exchange;
  }

  /** The error to throw, which tells the model whether the call may have run. */
  #failure(error: unknown, asking: Asking | undefined): unknown {
    const connection = this.#connection;
    this.#context.signal.throwIfAborted();
    if (error instanceof ToolError) return error;
    // The server's list may be why it refused, and may differ after a sign-in.
    if (isRefusal(error) || connection.needsSignIn(error)) connection.onListChanged?.();
    if (connection.needsSignIn(error)) return error;
    if (isRefusal(error)) return new ToolError(connection.describe(error, "model"));
    connection.report("mcp_call_failed", { tool: this.#listed.toolId, cause: connection.describe(error) });
    const why = whyNotRun(connection, error);
    if (why) return new ToolError(`${why} The call was not ${asking?.kind === "again" ? "finished" : "run"}.`);
    const size = error instanceof ResponseTooLarge ? ` ${error.message}` : "";
    return new ToolError(`The tool's server gave no usable answer.${size} The call may or may not have taken effect.`);
  }
}
