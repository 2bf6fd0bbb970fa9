// Reads a recording, and then makes the request that follows it.
import { complete } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { recordedWith } from "./providers.ts";

export async function twoRequests({ file, baseURL, tools }) {
  const { model: given, providerTools } = recordedWith(file, baseURL);
  const model = aiSdkModel(given, { contextWindow: 200_000, providerTools, retry: { maxAttempts: 1 } });
  let end;
  const generate = async (request, sink) => {
    const ended = await model.generate(request, sink);
    end ??= ended;
    // What was read of a withheld reply is compared too, so `complete` must not reject for it.
    return ended.finishReason === "content_filter" ? { ...ended, finishReason: "other" } : ended;
  };
  const watched = { ...model, generate };
  const specs = tools.map((name) => ({ name, description: name, parameters: { type: "object" } }));
  const messages = [{ role: "user", content: "Hi" }];
  const { message, usage } = await complete(watched, { messages, tools: specs, settings: {} });

  const results = message.toolCalls.map(({ id, name }) => ({ role: "tool", toolCallId: id, name, content: "ok" }));
  const next = results.length > 0 ? results : [{ role: "user", content: "More" }];
  await complete(watched, {
    messages: [...messages, JSON.parse(JSON.stringify(message)), ...next],
    tools: specs,
    settings: {},
  });
  return { message, usage, end };
}

export default { fetch: async (request) => Response.json(await twoRequests(await request.json())) };
