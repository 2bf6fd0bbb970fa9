// Nested calls, questions and sign-ins, as the stock clients of both protocols show and answer them.
import { type BaseEvent, HttpAgent } from "@ag-ui/client";
import { afterEach, describe, expect, test, vi } from "vitest";
import { approve, type Chat, chatsOf, shows, told, tools } from "./chat.ts";
import { call, headers, say, until, useServer } from "./support.ts";

const server = useServer();
const warn = vi.spyOn(console, "warn");
afterEach(() => expect(warn.mock.calls.splice(0)).toEqual([]));

const batch = (...calls: (string | [string, object])[]): [string, object] => [
  "batch",
  { calls: calls.map((one) => (typeof one === "string" ? [one, {}] : one)) },
];
const buy = (item: string): [string, object] => ["buy", { item }];
const sums = Array.from({ length: 200 }, (_, a): [string, object] => ["add", { a, b: 1 }]);
const lastResult = () => JSON.parse(server.read()?.at(-1)?.[1]);
const member = { "x-user": JSON.stringify({ id: "bob", owner: "user" }) };
const signedIn = (id: string, toolCallId: string) =>
  fetch(`${server.origin()}/signed-in/${id}/${toolCallId}`, { method: "POST" });
const LINK = "https://mail.example/SECRET";
const seatSchema = { type: "object", properties: { seat: { type: "string" } }, required: ["seat"] };

async function turnsOf(id: string) {
  const lines = (await (await server.get(`/chat/${id}/export`)).text()).trim().split("\n");
  return lines.filter((line) => JSON.parse(line).desc.type === "PreConversation").length;
}

describe("useChat", () => {
  const { open, history, settles } = chatsOf(server);
  const reload = async ({ id }: Chat) => open({ id, messages: (await history(id)).messages });
  const give = (chat: Chat, index: number, output: unknown) =>
    chat.addToolOutput({ tool: "question", toolCallId: tools(chat)[index].toolCallId, output });

  test("gets nothing of 200 nested calls that need no answer", async () => {
    server.script(call(batch(...sums)), say("Done."));
    const messages = [{ id: "m", role: "user", parts: [{ type: "text", text: "Add" }] }];
    const stream = await (await server.post("/ai-sdk", { id: "sums", messages })).text();
    expect(lastResult()).toHaveLength(200);
    expect(stream.match(/^data: /gm)?.length).toBeLessThan(20);
    expect(told((await history("sums")).messages[1])).toEqual(["tool-batch output-available", "Done."]);
  });

  test.each([false, true])("answers approvals and a question in one turn (restarted: %s)", async (isRestarted) => {
    let chat = open();
    server.script(call(batch(buy("tea"), buy("jam"), "seat"), ["add", { a: 1, b: 2 }]), say("Done."));
    await chat.sendMessage({ text: "Go" });
    const asked = ["tool-buy approval-requested", "tool-buy approval-requested", "tool-question input-available"];
    await settles(chat, "tool-batch input-available", ...asked);
    if (isRestarted) {
      await server.restart();
      chat = await reload(chat);
      await chat.resumeStream();
      await settles(chat, "tool-batch input-available", ...asked);
    }
    const [outer, tea, , question] = tools(chat);
    expect(tea).toMatchObject({ input: { item: "tea" }, toolMetadata: { kind: "approval", parent: outer.toolCallId } });
    expect(question.input).toMatchObject({ message: "Which seat?", schema: seatSchema });
    await approve(chat, 1);
    await approve(chat, 2, false);
    await give(chat, 3, { seat: "2B" });
    await until(() => expect([chat.status, told(chat.lastMessage)?.at(-1)]).toEqual(["ready", "Done."]));
    expect(tools(chat).map(({ output }) => output)).toEqual([[{ bought: "tea" }, "denied", { seat: "2B" }], 3]);
    expect(told((await reload(chat)).lastMessage)).toEqual(told(chat.lastMessage));
    expect(await turnsOf(chat.id)).toBe(2);
  });

  test("stores no answer if one fails its schema, and asks again after a rule of the tool's own", async () => {
    const chat = open();
    server.script(call(batch(buy("tea"), "seat")), say("Done."));
    await chat.sendMessage({ text: "Go" });
    await approve(chat, 1);
    await give(chat, 2, { seat: 5 });
    await until(() => expect(chat.error?.message).toContain("invalid_request"));
    expect((await history(chat.id)).pendingCalls).toHaveLength(2);
    await give(chat, 2, { seat: "13A" });
    await settles(chat, "tool-batch input-available", "tool-question input-available");
    expect(tools(chat)[1].input).toMatchObject({ message: expect.stringContaining("was not valid") });
    await give(chat, 1, { seat: "2B" });
    await settles(chat, "tool-batch output-available", "Done.");
  });

  test("keeps the files of a call that waited, when the next reply is rewritten", async () => {
    const chat = open();
    server.script(call(batch(buy("tea"), "draw")), say("A rude word."));
    await chat.sendMessage({ text: "Go" });
    await approve(chat, 1);
    await shows(chat, "tool-batch output-available", "file", "A kind word.", "source-url", "source-document");
  });

  test("runs a nested client tool once, after its approval", async () => {
    const seen: string[] = [];
    const chat: Chat = open({
      onToolCall({ toolCall: { toolCallId, toolName } }) {
        seen.push(toolName);
        void chat.addToolOutput({ tool: toolName, toolCallId, output: "A photo" });
      },
    });
    server.script(call(batch("camera")), say("Done."));
    await chat.sendMessage({ text: "Go" });
    await approve(chat, 1);
    await settles(chat, "tool-batch output-available", "Done.");
    expect([seen, lastResult()]).toEqual([["camera"], ["A photo"]]);
  });

  test("shows a sign-in's link to its user alone, and the sign-in holds up no approval", async () => {
    const chat = open();
    server.script(call(batch("mail", buy("tea"))), say("Done."));
    await chat.sendMessage({ text: "Go" });
    await approve(chat, 1);
    await settles(chat, "tool-batch input-available", "data-signIn");
    const { data } = chat.lastMessage?.parts.at(-1) ?? {};
    expect(data).toMatchObject({ kind: "signIn", message: "Sign in to Mail", url: LINK });
    for (const path of ["", "/stream?after=0"]) {
      const text = await (await fetch(`${server.origin()}/team/ai-sdk/${chat.id}${path}`, { headers: member })).text();
      expect(text).toContain("Sign in to Mail");
      expect(text).not.toContain("SECRET");
    }
    const { cursor } = await history(chat.id);
    await signedIn(chat.id, data.id);
    const resumed = open({ id: chat.id, messages: chat.messages, after: cursor });
    await resumed.resumeStream();
    await settles(resumed, "tool-batch output-available", "Done.");
    expect(lastResult()).toEqual(["No mail", { bought: "tea" }]);
  });

  test("answers the question of a sub-agent that a handler has called", async () => {
    const chat = open();
    server.script(call(batch(["delegate", { task: "Book" }])), call("seat"), say("Booked."), say("Done."));
    await chat.sendMessage({ text: "Go" });
    await settles(chat, "tool-batch input-available", "tool-question input-available");
    await give(chat, 1, { seat: "2B" });
    await settles(chat, "tool-batch output-available", "Done.");
  });
});

describe("AG-UI", () => {
  function open(threadId: string = crypto.randomUUID(), config = { url: server.url("/ag-ui"), headers }) {
    const agent = new HttpAgent({ ...config, threadId });
    const events: BaseEvent[] = [];
    const run = (resume?) => agent.runAgent({ resume }, { onEvent: ({ event }) => void events.push(event) });
    return {
      agent,
      events,
      run,
      /** One payload for each interrupt. `null` cancels the interrupt. */
      resume: (...payloads: unknown[]) =>
        run(
          agent.pendingInterrupts.map(({ id: interruptId }, index) =>
            payloads[index] === null
              ? { interruptId, status: "cancelled" }
              : { interruptId, status: "resolved", payload: payloads[index] },
          ),
        ),
      roles: () => agent.messages.map(({ role }) => role),
    };
  }
  async function start(...steps: Parameters<typeof server.script>) {
    const client = open();
    server.script(...steps, say("Done."));
    client.agent.addMessage({ id: "first", role: "user", content: "Go" });
    await client.run();
    return client;
  }
  const WHOLE = ["user", "assistant", "tool", "assistant"];

  test("gets nothing of 200 nested calls that need no answer", async () => {
    const client = await start(call(batch(...sums)));
    expect(client.roles()).toEqual(WHOLE);
    expect(client.events.length).toBeLessThan(20);
  });

  test("has interrupts for approvals and questions, and one turn takes their answers after a restart", async () => {
    const first = await start(call(batch(buy("tea"), "seat", "seat")));
    await server.restart();
    const client = open(first.agent.threadId);
    await client.run();
    const toolCallId = client.agent.messages[1].toolCalls[0].id;
    const question = { reason: "input_required", message: "Which seat?", responseSchema: seatSchema, toolCallId };
    expect(client.agent.pendingInterrupts).toEqual(first.agent.pendingInterrupts);
    expect(client.agent.pendingInterrupts).toMatchObject([
      { reason: "tool_call", toolCallId, metadata: { name: "buy", parent: toolCallId } },
      question,
      question,
    ]);
    await client.resume({ approved: true }, { seat: 5 }, null);
    expect(client.events.at(-1)).toMatchObject({ type: "RUN_ERROR", code: "invalid_request" });
    await client.resume({ approved: true }, { seat: "2B" }, null);
    expect(client.roles()).toEqual(WHOLE);
    expect(lastResult()).toEqual([{ bought: "tea" }, { seat: "2B" }, "failed"]);
    expect(await turnsOf(client.agent.threadId)).toBe(2);
  });

  test("runs nested frontend tools, which then leave its messages", async () => {
    const client = await start(call(batch("locate", "camera")));
    await client.resume({ approved: true });
    const [outer, ...inner] = client.agent.messages.flatMap((message) => message.toolCalls ?? []);
    expect(inner.map((one) => one.function.name)).toEqual(["locate", "camera"]);
    expect(client.events.findLast(({ type }) => type === "TOOL_CALL_START")?.metadata).toEqual({ parent: outer.id });
    for (const { id, function: made } of inner)
      client.agent.addMessage({ id: `${id}:own`, role: "tool", toolCallId: id, content: made.name });
    await client.run();
    expect(client.events.at(-1)).toMatchObject({ type: "RUN_FINISHED", metadata: { reason: "completed" } });
    expect([client.roles(), lastResult()]).toEqual([WHOLE, ["locate", "camera"]]);
  });

  test("has an interrupt for a sign-in, which only its user can open and only the server can complete", async () => {
    const client = await start(call("mail"));
    const { threadId } = client.agent;
    const signIn = { reason: "turnlog:sign_in", message: "Sign in to Mail" };
    const other = open(threadId, { url: `${server.origin()}/team/ag-ui`, headers: member });
    await other.run();
    expect(other.agent.pendingInterrupts).toMatchObject([signIn]);
    expect(JSON.stringify(other.events)).not.toContain("SECRET");
    await client.resume(true);
    expect(client.agent.pendingInterrupts).toMatchObject([{ ...signIn, metadata: { url: LINK } }]);
    await signedIn(threadId, client.agent.pendingInterrupts[0].id);
    await client.resume(true);
    expect([client.roles(), client.agent.pendingInterrupts]).toEqual([WHOLE, []]);
  });
});
