// The AI SDK with Cloudflare's code mode. The object approves each pause itself, and counts the pauses. The model reads
// only a script's last outcome, without the list of its calls, which is the cheapest way to use the package.
import { DurableObject } from "cloudflare:workers";
import { createOpenAI } from "@ai-sdk/openai";
import {
  CodemodeConnector,
  type ConnectorTools,
  createCodemodeRuntime,
  DynamicWorkerExecutor,
} from "@cloudflare/codemode";
import { isStepCount, streamText, tool } from "ai";
import * as z from "zod";
import type { Settings } from "./shared.ts";
import { INSTRUCTIONS, shopTools } from "./shop.ts";

export { CodemodeRuntime } from "@cloudflare/codemode";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
  LOADER: WorkerLoader;
}

class Shop extends CodemodeConnector<Env> {
  name(): string {
    return "tools";
  }

  protected tools(): ConnectorTools {
    return Object.fromEntries(
      shopTools.map(([name, { description, run }]) => [
        name,
        { description, execute: run, requiresApproval: name === "refund" },
      ]),
    );
  }
}

export class Chat extends DurableObject<Env> {
  override async fetch(request: Request): Promise<Response> {
    const { ctx, env } = this;
    const executor = new DynamicWorkerExecutor({ loader: env.LOADER });
    const runtime = createCodemodeRuntime({ ctx, executor, connectors: [new Shop(ctx, env)] });
    let rounds = 0;
    const codemode = tool({
      description: runtime.tool().description,
      inputSchema: z.object({ code: z.string() }),
      async execute({ code }) {
        let outcome = await runtime.execute({ code });
        for (; outcome.status === "paused"; rounds++) outcome = await runtime.approve(outcome);
        return outcome.status === "completed" ? outcome.result : { error: outcome.error };
      },
    });
    const { text } = streamText({
      model: createOpenAI({ baseURL: env.PROVIDER_URL, apiKey: env.API_TOKEN }).chat("codemode"),
      instructions: INSTRUCTIONS,
      prompt: await request.text(),
      tools: { codemode },
      stopWhen: isStepCount(10),
    });
    return Response.json({ content: await text, rounds });
  }
}

export default {
  fetch: (request: Request, env: Env): Promise<Response> => env.CHAT.getByName(crypto.randomUUID()).fetch(request),
};
