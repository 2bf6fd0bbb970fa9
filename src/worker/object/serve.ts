// Answering one request of a Worker. The response is the client's, so the Worker only passes bytes on.

import { TurnlogError } from "../../common/error.ts";
import { execute } from "../../conversation/commands.ts";
import type { Runner } from "../../conversation/runner.ts";
import { parseCursor } from "../../log/feed.ts";
import { resultOf } from "../../log/pages.ts";
import type { Encoder } from "../../protocols/encoder.ts";
import { privateEncoder, publicEncoder } from "../../protocols/native.ts";
import { jsonResponse, type ObjectRequest, type RequestOf, type StreamOptions } from "../wire.ts";
import { runAgUi } from "./ag-ui.ts";
import { aiSdkHistory, resumeAiSdk, runAiSdk, stopAiSdk } from "./ai-sdk.ts";
import { type Followers, streamTurn } from "./followers.ts";

export async function serve(runner: Runner, followers: Followers, request: ObjectRequest): Promise<Response> {
  switch (request.op) {
    case "command":
      return jsonResponse(await execute(runner, request.verb, request.input, request.user));
    case "turn":
      return runTurn(runner, followers, request);
    case "follow": {
      const { turn, watcher = "" } = request;
      runner.advance();
      await runner.log.durable();
      if (turn !== undefined) return followers.followTurn(runner.log, turn, encoderOf(request), request);
      return followers.followAll(runner.log, watcher, encoderOf(request), request);
    }
    case "ai-sdk":
      return runAiSdk(runner, followers, request);
    case "ai-sdk-resume":
      return resumeAiSdk(runner, followers, request);
    case "ai-sdk-history":
      return aiSdkHistory(runner, request);
    case "ai-sdk-stop":
      return stopAiSdk(runner, request);
    case "ag-ui":
      return runAgUi(runner, followers, request);
    default:
      request satisfies never;
      throw new TurnlogError(
        "unavailable",
        "This conversation still runs the previous deploy. Send the request again.",
      );
  }
}

function encoderOf(options: StreamOptions): Encoder {
  return options.private ? privateEncoder : publicEncoder;
}

async function runTurn(runner: Runner, followers: Followers, request: RequestOf<"turn">): Promise<Response> {
  const { log } = runner;
  const { verb, input, user, reply, after, limits } = request;
  if (reply === "receipt") return jsonResponse(await execute(runner, verb, input, user), 202);
  // A bad cursor is refused before anything is stored.
  if (after !== undefined) parseCursor(after, log.state, "Last-Event-ID");
  return followers.asSender(limits, async () => {
    const receipt = await execute(runner, verb, input, user);
    if (receipt.pendingCalls) return jsonResponse(receipt, 202);
    if (reply === "result") return jsonResponse(await resultOf(log, receipt.turn));
    return streamTurn(log, receipt.turn, encoderOf(request), request);
  });
}
