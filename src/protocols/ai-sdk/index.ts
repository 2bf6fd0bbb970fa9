// The routes for the AI SDK's `useChat`.

import * as z from "zod";
import { StateQuery } from "../../kernel/events/inputs.ts";
import { parsePart } from "../../kernel/events/parse.ts";
import { JsonValue, ToolCall } from "../../kernel/events/values.ts";
import { authorizeAnswers } from "../frontend.ts";
import { type Access, AFTER, BEFORE, LIMIT, type Protocol, type RouteRequest, writing } from "../route.ts";
import { FILES, wantsLinks } from "../shown-files.ts";
import { AiSdkInput, PostedMessage, readRequest, StopInput } from "./request.ts";
import { type AiSdkOp, follow, history, type OpOf, resume, send, stop } from "./serve.ts";

const FRAME = "a chunk of the AI SDK's UI message stream";

export const aiSdk: Protocol<AiSdkOp, "AiSdkInput" | "StopInput" | "UiMessage" | "UiHistory"> = {
  routes: [
    {
      method: "POST",
      path: "/ai-sdk",
      operationId: "aiSdkSend",
      summary: "Run a turn for useChat",
      parameters: [FILES],
      body: "AiSdkInput",
      keptMessages: 2,
      stream: FRAME,
      read(request) {
        const { conversationId, intent } = readRequest(request.json, request.limits);
        const { user, streamOptions } = request;
        const op: AiSdkOp = {
          op: "ai-sdk",
          intent,
          user,
          limits: streamOptions.limits,
          links: wantsLinks(request),
          reader: user.id,
        };
        const isAnswer = !intent.message && intent.answers.length > 0;
        const access: Access = isAnswer
          ? { action: "answer", conversationId }
          : writing(conversationId, intent.message ?? {});
        const run = async (): Promise<Response> => {
          if (!isAnswer) await authorizeAnswers(request, conversationId, intent);
          return streamed(request, conversationId, op, intent.replyId === undefined ? "whole" : "rest");
        };
        return { needs: [access], isLimited: true, run };
      },
    },
    {
      method: "GET",
      path: "/ai-sdk/:id",
      operationId: "aiSdkHistory",
      summary: "Read UIMessages",
      parameters: [LIMIT, BEFORE, FILES],
      json: "UiHistory",
      read(request) {
        const query = request.query(StateQuery, "before");
        return {
          needs: request.needs("read"),
          run: () =>
            request
              .remote()
              .fetch({ op: "ai-sdk-history", query, links: wantsLinks(request), reader: request.user.id }),
        };
      },
    },
    {
      method: "GET",
      path: "/ai-sdk/:id/stream",
      operationId: "aiSdkResume",
      summary: "Replay and follow the newest reply",
      parameters: [AFTER, FILES],
      stream: FRAME,
      empty: "There is nothing to resume.",
      read(request) {
        const { after, limits } = request.streamOptions;
        return {
          needs: request.needs("read"),
          run: () =>
            streamed(
              request,
              request.param("id"),
              { op: "ai-sdk-resume", after, limits, links: wantsLinks(request), reader: request.user.id },
              "replay",
            ),
        };
      },
    },
    {
      method: "POST",
      path: "/ai-sdk/:id/stop",
      operationId: "aiSdkStop",
      summary: "Cancel one reply",
      body: "StopInput",
      json: "Cancelled",
      read(request) {
        const { messageId } = parsePart(StopInput, request.json ?? {});
        return {
          needs: request.needs("write"),
          run: () => request.remote().fetch({ op: "ai-sdk-stop", messageId, user: request.user }),
        };
      },
    },
  ],
  schemas() {
    const values = z.record(z.string(), JsonValue);
    const UiMessage = PostedMessage.unwrap().extend({ metadata: values.optional() });
    const UiHistory = z.object({
      status: z.enum(["idle", "running", "waiting"]),
      messages: z.array(UiMessage),
      before: z.string().optional(),
      paused: z.boolean().optional(),
      title: z.string().optional(),
      pendingCalls: z.array(ToolCall.loose()),
      suspendedCalls: z.array(ToolCall.loose()),
      stores: values,
      cursor: z.string(),
    });
    return { AiSdkInput, StopInput, UiMessage, UiHistory };
  },
  ops: ["ai-sdk", "ai-sdk-resume", "ai-sdk-follow", "ai-sdk-history", "ai-sdk-stop"],
  serve(conversation, request) {
    switch (request.op) {
      case "ai-sdk":
        return send(conversation, request);
      case "ai-sdk-resume":
        return resume(conversation, request);
      case "ai-sdk-follow":
        return follow(conversation, request);
      case "ai-sdk-history":
        return history(conversation, request);
      case "ai-sdk-stop":
        return stop(conversation, request);
    }
  },
};

/**
 * While the turn sleeps, the Worker keeps the stream open, and asks the Durable Object for the rest when there are new
 * events.
 */
function streamed(
  request: RouteRequest<AiSdkOp>,
  conversationId: string,
  op: OpOf<"ai-sdk" | "ai-sdk-resume">,
  opening: OpOf<"ai-sdk-follow">["opening"],
): Promise<Response> {
  const { limits, links, reader } = op;
  return request.remote(conversationId).wait({ ...op, breaksIfCut: true }, (turn) => ({
    op: "ai-sdk-follow",
    turn,
    opening,
    limits,
    links,
    reader,
    breaksIfCut: true,
  }));
}
