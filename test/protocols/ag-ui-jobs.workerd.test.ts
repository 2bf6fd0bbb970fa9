// What an AG-UI client shows of work that outlasts a request, of other people, and of a failure.
import { type BaseEvent, HttpAgent, type RunAgentParameters } from "@ag-ui/client";
import { afterEach, expect, test, vi } from "vitest";
import { call, headers, say, until, useServer } from "./support.ts";

const server = useServer();
const warn = vi.spyOn(console, "warn");
afterEach(() => expect(warn.mock.calls.splice(0)).toEqual([]));

function open(content?: string, threadId: string = crypto.randomUUID()) {
  const agent = new HttpAgent({ url: server.url("/ag-ui"), headers, threadId });
  if (content) agent.addMessage({ id: "first", role: "user", content });
  const events: (BaseEvent & Record<string, unknown>)[] = [];
  return {
    agent,
    events,
    native: server.native(threadId),
    reloaded: () => open(undefined, threadId),
    run: (parameters?: RunAgentParameters) =>
      agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) }),
    custom: (name: string) => until(() => events.find((event) => event.name === name)?.value ?? expect.fail(name)),
    told: () => agent.messages.map(({ role, content }) => [role, content]),
  };
}
const delegate = call(["delegate", { task: "Buy tea" }]);

test("a suspended call shows its progress, live and after a reload, while the object sleeps", async () => {
  const client = open("Render");
  server.script(call("render"), say("Rendered."));
  const running = client.run();
  const { toolCallId } = await client.custom("ToolCallSuspended");
  await server.evict(client.agent.threadId);
  await client.native.json("POST", `/calls/${toolCallId}`, { progress: 0.5 });
  const other = client.reloaded();
  const joined = other.run();
  for (const one of [client, other]) expect(await one.custom("ToolProgress")).toEqual({ toolCallId, data: 0.5 });
  await server.evict(client.agent.threadId);
  await client.native.json("POST", `/calls/${toolCallId}`, { result: "film.mp4" });
  await Promise.all([running, joined]);
  for (const one of [client, other]) {
    expect(one.told().slice(2)).toEqual([
      ["tool", "film.mp4"],
      ["assistant", "Rendered."],
    ]);
    expect(one.events.at(-1)?.type).toBe("RUN_FINISHED");
  }
});

test("a background call's outcome is an activity, and no message of the user", async () => {
  const client = open("Encode");
  server.script(call("encode"), say("Started."), say("It is done."));
  await client.run();
  const { toolCallId } = await client.custom("ToolCallSuspended");
  await client.native.json("POST", `/calls/${toolCallId}`, { result: 3 });
  await until(() => expect(server.requests()).toHaveLength(3));
  await client.run();
  expect(client.told().slice(3)).toEqual([
    ["assistant", "Started."],
    ["activity", { toolCallId, name: "encode", result: 3 }],
    ["assistant", "It is done."],
  ]);
});

test("a sub-agent's approval is an interrupt, also after a reload", async () => {
  const first = open("Tea");
  server.script(delegate, call(["buy", { item: "tea" }]), say("Bought."), say("Done."));
  await first.run();
  const client = first.reloaded();
  await client.run();
  const { toolCallId, child } = await client.custom("ToolCallSuspended");
  expect(client.agent.pendingInterrupts).toEqual(first.agent.pendingInterrupts);
  const [interrupt] = client.agent.pendingInterrupts;
  expect(interrupt).toMatchObject({ toolCallId, metadata: { name: "buy", child } });
  await client.run({ resume: [{ interruptId: interrupt.id, status: "resolved", payload: { approved: true } }] });
  expect(client.told().slice(2)).toEqual([
    ["tool", "Bought."],
    ["assistant", "Done."],
  ]);
});

test("a sub-agent's frontend tool is run by the client", async () => {
  const client = open("Where?");
  server.script(delegate, call("locate"), say("Lisbon."), say("Done."));
  await client.run();
  const [toolCallId] = client.events.at(-1).outcome.pendingToolCallIds;
  expect(client.agent.messages.at(-1)).toMatchObject({ toolCalls: [{ id: toolCallId, function: { name: "locate" } }] });
  client.agent.addMessage({ id: "result", role: "tool", toolCallId, content: "Lisbon" });
  await client.run();
  expect(client.told().at(-1)).toEqual(["assistant", "Done."]);
});

test("a run says that the conversation is paused, and who else has written", async () => {
  const client = open();
  await client.native.json("POST", "/pause");
  await client.native.json("POST", "/messages", {
    messages: [{ role: "assistant", author: "staff", content: "Here." }],
  });
  await client.run();
  expect([client.events[0].metadata, client.agent.messages]).toMatchObject([{ paused: true }, [{ name: "staff" }]]);
});

test("forwardedProps reach the turn, and regenerating after a failure goes on from the tool's result", async () => {
  const client = open("Hi");
  server.script(call("settings"));
  await client.run({ forwardedProps: { model: "SECRET" } });
  expect(client.events.at(-1)?.type).toBe("RUN_ERROR");
  server.script(say("Done."));
  client.agent.setMessages(client.agent.messages.slice(0, 1));
  await client.run({ forwardedProps: { regenerate: true } });
  expect(client.told().slice(2)).toEqual([
    ["tool", '["model"]'],
    ["assistant", "Done."],
  ]);
  expect(JSON.stringify(client.events)).not.toContain("SECRET");
});
