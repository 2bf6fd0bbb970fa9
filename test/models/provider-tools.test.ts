import { expect, test } from "vitest";
import type { AssistantMessage } from "../../src/kernel/events/values.ts";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { repairHistory } from "../../src/models/history.ts";
import { complete } from "../../src/models/request.ts";
import { responsesModel } from "../../src/models/responses/model.ts";
import { answering, ask, BASICS, delta, HELLO, repairing, sse } from "./support.ts";

const THOUGHT = { type: "reasoning", id: "rs_1", summary: [], encrypted_content: "opaque" };
const SEARCH = { type: "web_search_call", id: "ws_1", status: "completed", action: { type: "search", query: "tides" } };
const streamed = (output: object[]) =>
  sse(...output.map((item, output_index) => ({ type: "response.output_item.done", output_index, item })), {
    type: "response.completed",
    response: { output },
  });

test.each([streamed, (output: object[]) => JSON.stringify({ output })])(
  "a reply that is only a search is reported, and goes back whole to its origin alone (%#)",
  async (toBody) => {
    const { fetch, sent } = answering(toBody([THOUGHT, SEARCH, { type: "computer_call" }]));
    const { message, providerCalls, finishReason } = await ask(responsesModel({ ...BASICS, fetch }));
    expect([finishReason, message.toolCalls]).toEqual(["stop", []]);
    expect(providerCalls).toEqual([
      { id: expect.any(String), name: "web_search", arguments: '{"type":"search","query":"tides"}' },
    ]);

    for (const model of [BASICS.model, "other"]) {
      await ask(repairing(responsesModel({ ...BASICS, fetch, model })), { messages: [HELLO, message, HELLO] });
    }
    expect(sent[1].input).toEqual([HELLO, THOUGHT, SEARCH, HELLO]);
    expect(sent[2].input).toEqual([HELLO, { role: "assistant", content: "(No reply yet.)" }, HELLO]);
  },
);

test("a provider's calls show their results and failures", async () => {
  const { fetch } = answering(
    streamed([
      { type: "mcp_list_tools", tools: [] },
      { type: "mcp_call", name: "roll", arguments: '{"sides":6}', output: null, error: "No dice" },
      { type: "code_interpreter_call", code: "1+1", outputs: [{ logs: "2" }] },
    ]),
  );
  expect((await ask(responsesModel({ ...BASICS, fetch }))).providerCalls).toMatchObject([
    { name: "roll", arguments: '{"sides":6}', error: "No dice" },
    { name: "code_interpreter", arguments: '{"code":"1+1"}', result: [{ logs: "2" }] },
  ]);
});

test("only its origin goes on from a paused reply", () => {
  const paused: AssistantMessage = {
    role: "assistant",
    content: "Looking",
    toolCalls: [],
    paused: true,
    providerState: { origin: "a" },
  };
  const roles = (origin: string, messages = [HELLO, paused, paused]) =>
    repairHistory(messages, { isOrigin: (given) => given === origin })
      .map(({ role }) => role)
      .join();
  expect(roles("a")).toBe("user,assistant,assistant");
  expect(roles("a", [HELLO, paused, HELLO])).toBe("user,assistant,user");
  expect(roles("b")).toBe("user,assistant,user,assistant,user");
});

test("sources are web addresses or files, each once, and bounded", async () => {
  const annotations = [
    { type: "url_citation", url_citation: { url: "https://a.example", title: "A" } },
    { type: "file_citation", file_id: "file_1", filename: "tides.pdf" },
    { type: "url_citation", url: "javascript:void(0)" },
  ];
  const many = Array.from({ length: 200 }, (_, index) => `https://b.example/${index}`);
  const { fetch } = answering(
    sse(
      { citations: ["https://a.example"], ...delta({ content: "Hi", annotations }) },
      { citations: many, ...delta({}, "stop") },
    ),
  );
  const { sources } = await complete(chatCompletionsModel({ ...BASICS, fetch }), {
    messages: [HELLO],
    tools: [],
    settings: {},
  });
  expect(sources?.slice(0, 3)).toEqual([
    { url: "https://a.example", title: "A" },
    { id: "file_1", title: "tides.pdf" },
    { url: many[0] },
  ]);
  expect(sources).toHaveLength(200);
});
