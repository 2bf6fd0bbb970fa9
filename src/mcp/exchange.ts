// One `tools/call` request. Before 2026-07-28 a server asks its questions while that request is open, so an exchange
// can outlast the handler's run, and the turn. It cannot outlast a restart.

import type { CallToolRequestParams, ElicitRequest, ElicitResult } from "@modelcontextprotocol/client";
import type { CallToolOutcome } from "@modelcontextprotocol/client/ext/tasks";
import { abortable } from "../common/async.ts";
import { MCP_LIMITS } from "../common/limits.ts";
import type { ToolContext } from "../kernel/definition/context.ts";
import type { Connection } from "./connection.ts";
import type { ListedTool } from "./listing.ts";

interface OpenQuestion {
  request: ElicitRequest;
  answer(result: ElicitResult): void;
}

export class Exchange {
  readonly #aborter = new AbortController();
  readonly #outcome: Promise<CallToolOutcome>;
  /** The questions that the server waits for, oldest first. */
  readonly #questions: OpenQuestion[] = [];
  #asked = Promise.withResolvers<undefined>();
  #progress: ToolContext["progress"] | undefined;

  constructor(connection: Connection, { spec, toolId }: ListedTool, params: CallToolRequestParams) {
    const { signal } = this.#aborter;
    const { life } = connection.runtime.log;
    this.#outcome = connection.request(signal, (channel) => {
      channel.onQuestion = (request) => this.#ask(request);
      return channel.tasks.callTool(params, {
        signal,
        // The tool's own timeout ends a call through `signal`. This one is for a question that nothing has closed.
        timeout: connection.server.callTimeoutMs + 2 * MCP_LIMITS.liveQuestionTimeoutMs,
        onprogress: (progress) => this.#progress?.(progress),
        allowInputRequired: true,
        // The client copies the parameters that the schema marks into headers.
        toolDefinition: { name: toolId, inputSchema: { ...spec.parameters, type: "object" } },
      });
    });
    const unsubscribe = life.onEnd(() => this.abort(life.reason));
    this.#outcome.then(unsubscribe, unsubscribe);
  }

  /** Waits for the server's response, or for its next question. The request is cancelled if the handler is meanwhile. */
  async next({
    signal,
    progress,
  }: ToolContext): Promise<CallToolOutcome | { kind: "question"; request: ElicitRequest }> {
    this.#progress = progress;
    try {
      for (;;) {
        const outcome = await abortable(Promise.race([this.#outcome, this.#asked.promise]), signal);
        const [question] = this.#questions;
        if (outcome) return outcome;
        if (question) return { kind: "question", request: question.request };
        this.#asked = Promise.withResolvers();
      }
    } catch (error) {
      this.abort(error);
      throw error;
    }
  }

  /** Answers the question that `next` gave. */
  answer(result: ElicitResult): void {
    this.#questions.shift()?.answer(result);
  }

  abort(reason?: unknown): void {
    this.#aborter.abort(reason);
  }

  #ask(request: ElicitRequest): Promise<ElicitResult> {
    if (this.#questions.length >= MCP_LIMITS.maxQuestions) return Promise.resolve({ action: "cancel" });
    this.#asked.resolve(undefined);
    return new Promise((answer) => this.#questions.push({ request, answer }));
  }
}
