// The fixture has two conversations with a stored list of tools: one waits for a question, and one polls "task-1".
import { Agent } from "turnlog";
import { mcp } from "turnlog/mcp";
import { scriptedModel } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { keyOf, MemoryJournal } from "../../src/kernel/log/journal.ts";
import stored from "../fixtures/format-2-mcp.json" with { type: "json" };
import { said, startAsking, startTasks } from "./server.ts";

/** Opens a stored log a minute after its last event. */
function opened(events, { fetch }) {
  vi.useFakeTimers({ toFake: ["Date"], now: events.at(-1).created + 60_000 });
  const journal = new MemoryJournal();
  const keys = new Map(events.flatMap((event) => (keyOf(event) ? [[keyOf(event), event.seq]] : [])));
  journal.append({ lastSeq: events.length, text: JSON.stringify(events), keys });
  const model = scriptedModel(({ messages }) => messages.at(-1).content);
  const loadAgent = (woken) =>
    attach(new Agent({ model }).use(mcp({ url: "https://tools.example/mcp", fetch })), woken);
  const host = new InMemory(
    { owner: "test-user", conversationId: "test", loadAgent },
    { journal, files: new MemoryFiles() },
  );
  onTestFinished(() => {
    host.conversation.close(new Error("The test has ended."));
    vi.useRealTimers();
  });
  host.ring();
  return new Verbs(localLink(() => host.conversation));
}

test("a stored question is answered with the stored state and list", async () => {
  const server = await startAsking();
  const chat = opened(stored.question, server);
  const [{ id }] = (await chat.state()).pendingCalls;
  expect((await chat.answer(id, { result: { seat: "1A" } })).content).toBe("booked 1A under hold-7");
  expect(server.effects).toEqual(["booked 1A"]);
  expect(server.seen).not.toContain("tools/list");
});

test("a stored task is polled to its end", async () => {
  const server = await startTasks({ createTaskId: () => "task-1" });
  await server.store.create({ ttlMs: null });
  await server.store.handle("task-1").complete(said("A film"));
  const { turn } = stored.task.find(({ desc }) => desc.type === "PreConversation");
  expect((await opened(stored.task, server).result(turn)).content).toBe("A film");
  expect(server.seen).not.toContain("tools/call");
});
