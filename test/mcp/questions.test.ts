import { inputRequired, UrlElicitationRequiredError } from "@modelcontextprotocol/server";
import { Agent } from "turnlog";
import { mcp } from "turnlog/mcp";
import { replay } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import { SEAT, said, startAsking, startMcp } from "./server.ts";
import { chatWith, until } from "./support.ts";

const closed = (server) => until(() => server.sessions.size === 0 && server.openRequests === 0);
const seat = inputRequired.elicit({ message: "Which seat?", requestedSchema: SEAT });

/** A modern server whose tool `ask` gives these results, one for each round, and then repeats the answers. */
async function chatAsking(...rounds) {
  const define = (server) =>
    server.registerTool("ask", {}, ({ mcpReq }) => rounds.shift() ?? said(JSON.stringify(mcpReq.inputResponses ?? {})));
  return chatWith({ url: (await startMcp(define, { modern: true })).url });
}

describe.each([false, true])("modern: %s", (modern) => {
  test("a server's question waits as a pending call, and only a valid answer reaches the server", async () => {
    const server = await startAsking({ modern });
    const { chat } = chatWith({ url: server.url });
    const { reason, pendingCalls } = await chat.userMessage("book");
    expect(reason).toBe("waiting");
    expect(pendingCalls).toMatchObject([{ kind: "question", message: "Which seat?", schema: SEAT }]);
    const [{ id }] = pendingCalls;
    await expect(chat.answer(id, { result: { seat: "9Z" } })).rejects.toMatchObject({ code: "invalid_request" });
    expect((await chat.answer(id, { result: { seat: "2B", extra: {} } })).content).toBe("booked 2B under hold-7");
    expect(server.effects).toEqual(["held", "booked 2B"]);
    await closed(server);
  });

  test("an answer with an error declines the question", async () => {
    const { chat } = chatWith({ url: (await startAsking({ modern })).url });
    const [{ id }] = (await chat.userMessage("book")).pendingCalls;
    expect((await chat.answer(id, { error: "No." })).content).toBe("no seat: decline");
  });

  test("a new message closes the question, and leaves nothing open", async () => {
    const server = await startAsking({ modern });
    const { chat, ask } = chatWith({ url: server.url });
    await chat.userMessage("book");
    expect(await ask("hello")).toBe("hello");
    await closed(server);
    expect(server.effects).toEqual(["held"]);
  });

  test("calls that run together each get their own answer", async () => {
    const define = (server) => {
      for (const name of ["a", "b"])
        server.registerTool(name, { annotations: { readOnlyHint: true } }, ({ mcpReq }) =>
          mcpReq.inputResponses
            ? said(`${name} ${mcpReq.inputResponses.seat.content.seat}`)
            : inputRequired({
                inputRequests: { seat: inputRequired.elicit({ message: name, requestedSchema: SEAT }) },
              }),
        );
    };
    const { url } = await startMcp(define, { modern });
    const { chat, logged } = chatWith({ url, trustHints: true }, {}, (agent) =>
      agent.onAiMessage(({ message: { toolCalls } }) => {
        if (toolCalls.length > 0) toolCalls.push({ ...toolCalls[0], id: "second", name: "b" });
      }),
    );
    const { pendingCalls } = await chat.userMessage("a");
    const answers = pendingCalls.map(({ id, message }) => [id, { result: { seat: message === "a" ? "1A" : "2B" } }]);
    await chat.answerAll(Object.fromEntries(answers));
    const results = logged("PostToolCall").flatMap(({ parent, rendered }) => (parent ? [] : rendered));
    expect(results.sort()).toEqual(["a 1A", "b 2B"]);
  });
});

test("a question survives a restart and an outage with nothing open, and no side effect is repeated", async () => {
  const server = await startAsking();
  const { chat } = chatWith({ url: server.url });
  const [{ id }] = (await chat.userMessage("book")).pendingCalls;
  await closed(server);
  chat.restart();
  server.intercept = (_, response) => response.writeHead(502).end();
  await expect(chat.answer(id, { result: { seat: "1A" } })).rejects.toMatchObject({ code: "unavailable" });
  server.intercept = undefined;
  expect((await chat.answer(id, { result: { seat: "1A" } })).content).toBe("booked 1A under hold-7");
  expect(server.effects).toEqual(["held", "booked 1A"]);
  expect(JSON.stringify(await Array.fromAsync(chat.export()))).not.toContain('"hold-7');
});

test("an approved call is not approved again after its question", async () => {
  const { chat } = chatWith({ url: (await startAsking()).url, needsApproval: true });
  const [approval] = (await chat.userMessage("book")).pendingCalls;
  const [question] = (await chat.answer(approval.id, { approved: true })).pendingCalls;
  expect((await chat.answer(question.id, { result: { seat: "1A" } })).content).toBe("booked 1A under hold-7");
});

test("an earlier revision's question is lost in a restart, and the call is not repeated", async () => {
  const server = await startAsking({ modern: false });
  const { chat, logged } = chatWith({ url: server.url });
  const [{ id }] = (await chat.userMessage("book")).pendingCalls;
  chat.restart();
  expect((await chat.answer(id, { result: { seat: "1A" } })).content).toContain("the answer was not sent");
  expect(logged("PostToolCall").at(-1).code).toBe("outcome_unknown");
  expect(server.effects).toEqual(["held"]);
});

test("an earlier revision's question is cancelled after ten minutes, so that the object can sleep", async () => {
  const server = await startAsking({ modern: false });
  const { chat, logged } = chatWith({ url: server.url });
  await chat.userMessage("book");
  await chat.advanceTime(600_000);
  await closed(server);
  expect(logged("PostToolCall").at(-1).rendered).toBe("no seat: cancel");
});

test("a question on an earlier revision's own stream reaches the call", async () => {
  const server = await startMcp((mcpServer) =>
    mcpServer.registerTool("book", {}, async () => {
      await until(() => server.seen.includes("GET"));
      const { content } = await mcpServer.server.elicitInput({ message: "Which seat?", requestedSchema: SEAT });
      return said(content.seat);
    }),
  );
  const { chat } = chatWith({ url: server.url });
  const [{ id }] = (await chat.userMessage("book")).pendingCalls;
  expect((await chat.answer(id, { result: { seat: "1A" } })).content).toBe("1A");
  await closed(server);
});

test("an earlier revision's call is sent again once the user has visited the address that it needs", async () => {
  let isPaid = false;
  const visit = { mode: "url", message: "Pay first.", url: "https://pay.example/7", elicitationId: "7" };
  const { url } = await startMcp((server) =>
    server.registerTool("buy", {}, () =>
      isPaid ? said("bought") : Promise.reject(new UrlElicitationRequiredError([visit])),
    ),
  );
  const { chat } = chatWith({ url });
  const [{ id, message }] = (await chat.userMessage("buy")).pendingCalls;
  expect(message).toBe("Pay first.\nhttps://pay.example/7");
  isPaid = true;
  expect((await chat.answer(id, { result: {} })).content).toBe("bought");
});

test("a round's questions wait together, defaults are filled in, and a round with no question needs nobody", async () => {
  const requestedSchema = { type: "object", properties: { meal: { type: "string", default: "fish" } } };
  const meal = inputRequired.elicit({ message: "Which meal?", requestedSchema });
  const pay = inputRequired.elicitUrl({ message: "Pay.", url: "https://pay.example/" });
  const { chat } = await chatAsking(
    inputRequired({ requestState: "busy" }),
    inputRequired({ inputRequests: { seat } }),
    inputRequired({ inputRequests: { meal, pay } }),
  );
  const [first] = (await chat.userMessage("ask")).pendingCalls;
  const { pendingCalls } = await chat.answer(first.id, { result: { seat: "1A" } });
  chat.restart();
  const { content } = await chat.answerAll(Object.fromEntries(pendingCalls.map(({ id }) => [id, { result: {} }])));
  expect(JSON.parse(content)).toEqual({
    meal: { action: "accept", content: { meal: "fish" } },
    pay: { action: "accept" },
  });
});

test.each([
  ["not https", { inputRequests: { go: inputRequired.elicitUrl({ message: "Go.", url: "javascript:alert(1)" }) } }],
  ["over 16 questions", { inputRequests: Object.fromEntries(Array(17).fill(seat).entries()) }],
  ["over 262,144 characters", { inputRequests: { seat }, requestState: "x".repeat(2 ** 18) }],
])("a question that is refused as %s fails only its call", async (words, round) => {
  expect(await (await chatAsking(inputRequired(round))).ask("ask")).toContain(words);
});

test("a server that never stops asking is given up", async () => {
  const { chat } = await chatAsking(...Array(40).fill(inputRequired({ inputRequests: { seat } })));
  let result = await chat.userMessage("ask");
  while (result.reason === "waiting") result = await chat.answer(result.pendingCalls[0].id, { error: "No." });
  expect(result.content).toContain("over 32 rounds");
});

test("a replay of answered and abandoned questions makes no connection, and finds no divergence", async () => {
  const { url } = await startAsking();
  const { chat, ask } = chatWith({ url });
  await chat.answer((await chat.userMessage("book")).pendingCalls[0].id, { result: { seat: "1A" } });
  await ask("book");
  await ask("hello");
  const fetch = vi.fn();
  const replayed = (more) => replay(chat.log(), (model) => new Agent({ model }).use(mcp({ url, fetch, ...more })));
  expect((await replayed({})).divergences).toEqual([]);
  expect((await replayed({ needsApproval: true })).divergences).not.toEqual([]);
  expect(fetch).not.toHaveBeenCalled();
});
