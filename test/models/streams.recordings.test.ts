import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { finalText } from "../../src/models/reply.ts";
import { responsesModel } from "../../src/models/responses/model.ts";
import { bodiesOf, EXPECTED } from "../support/recordings.ts";
import { answering, ask, BASICS, split } from "./support.ts";

test("OpenAI's commentary and final answer are two parts, and the second is the final text", async () => {
  const { fetch } = answering(bodiesOf("native/openai-phase.1.chunks.txt")[0]);
  const { message } = await ask(responsesModel({ ...BASICS, fetch }));
  expect(message.parts?.map(({ data }) => data)).toEqual([{ phase: "commentary" }, { phase: "final_answer" }]);
  expect([message.content.slice(0, 6), finalText(message).slice(0, 8)]).toEqual(["Got it", "Here are"]);
});

test("OpenAI's web searches are reported, cited once each, and sent back as they came", async () => {
  const [body = ""] = bodiesOf("native/openai-web-search-tool.1.chunks.txt");
  const { fetch, sent } = answering(body);
  const model = responsesModel({ ...BASICS, fetch });
  const { message, providerCalls, sources, finishReason } = await ask(model);
  expect([finishReason, message.toolCalls, sources?.length]).toEqual(["stop", [], 7]);
  expect(providerCalls?.map(({ name }) => name)).toEqual(Array(6).fill("web_search"));

  await ask(model, { messages: [message] });
  const searches = body.split("\n\n").filter((line) => /output_item\.done.*web_search_call/.test(line));
  expect(sent[1].input.slice(0, -1)).toEqual(searches.map((line) => JSON.parse(line.slice("data: ".length)).item));
});

test("Perplexity's citations are sources", async () => {
  const { fetch } = answering(bodiesOf("chat-completions/perplexity-text.chunks.txt")[0]);
  expect((await ask(chatCompletionsModel({ ...BASICS, fetch }))).sources).toHaveLength(5);
});

describe.each(Object.entries(EXPECTED))("%s", (file, responses) => {
  const create = file.startsWith("responses/") ? responsesModel : chatCompletionsModel;
  const bodies = bodiesOf(file);

  async function check(toPieces: (body: string) => string | Uint8Array[]) {
    expect(bodies).toHaveLength(responses.length);
    for (const [index, expected] of responses.entries()) {
      const { fetch } = answering(toPieces(bodies[index] ?? ""));
      const outcome = await ask(create({ ...BASICS, fetch }));

      expect(outcome.content).toBe(expected.content);
      if (expected.reasoning !== undefined) expect(outcome.reasoning).toBe(expected.reasoning);
      expect(outcome.calls).toEqual(expected.toolCalls.map((call) => [call.name, call.arguments]));
      expect(outcome.usage).toEqual(expected.usage && expect.objectContaining(expected.usage));
      expect(outcome.error?.detail).toEqual(expected.error && expect.stringContaining(expected.error));
      expect(outcome.finishReason === undefined).toBe(expected.error !== undefined);
    }
  }

  test("gives the expected reply when it arrives whole", () => check((body) => body));

  test("gives the same when split at random bytes", async () => {
    const sizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 7 }), fc.integer({ min: 8, max: 900 })), {
      minLength: 20,
    });
    const property = fc.asyncProperty(sizes, (drawn) => {
      let at = 0;
      return check((body) => split(body, () => drawn[at++ % drawn.length] ?? 1));
    });
    await fc.assert(property, { seed: 5, numRuns: 10 });
  });
});
