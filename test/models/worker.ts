import { OpenAI } from "openai";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { ModelError } from "../../src/models/model.ts";
import { ReplyBuilder } from "../../src/models/reply.ts";

/** Makes one model request as the query says, and answers with what came of it. */
export default {
  async fetch(request: Request): Promise<Response> {
    const { baseURL, abortAt, timeoutMs, photo, viaClient } = Object.fromEntries(new URL(request.url).searchParams);
    const nextTokenTimeoutMs = timeoutMs ? Number(timeoutMs) : undefined;
    const address = { baseURL, apiKey: "key" };
    const connection = viaClient ? { client: new OpenAI(address) } : address;
    const model = chatCompletionsModel({ model: "m", contextWindow: 1000, ...connection, nextTokenTimeoutMs });
    const size = 1_000_001;
    const attachments = photo ? [{ mediaType: "image/png", name: "a.png", url: "/files/a", size }] : [];
    const openFile = async () => new Blob([new Uint8Array(Number(photo)).map((_, at) => at)]).stream();
    const controller = new AbortController();
    const draft = new ReplyBuilder();
    const end = await model
      .generate(
        { messages: [{ role: "user", content: "Héllo", attachments }], tools: [], settings: {}, openFile },
        {
          signal: controller.signal,
          usage() {},
          delta(delta) {
            draft.add(delta);
            // From a timer, so that the abort finds a read waiting.
            if (draft.message().content === abortAt) setTimeout(() => controller.abort("Cancelled"));
          },
        },
      )
      .catch((error) => ({ error: error instanceof ModelError ? error.code : String(error) }));
    return Response.json({ content: draft.message().content, ...end });
  },
};
