// The fixture holds logs that wait for an approval, by their conversations' ids. The release f3fcfb4 wrote "mcp",
// "parent" and the parent's sub-agent. "test" has a failed summary, a request that got no reply, an `onRedact` that has
// failed once, and a script that has scheduled a message and read a rendered result.
import { Agent, agentTool } from "turnlog";
import { mcp } from "turnlog/mcp";
import { scripts } from "turnlog/scripts";
import { checkLog, scriptedModel } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { keyOf, MemoryJournal } from "../../src/kernel/log/journal.ts";
import stored from "../fixtures/format-2-waiting.json" with { type: "json" };
import { said, startMcp } from "../mcp/server.ts";
import { simple } from "./support.ts";

const HOUR = 3_600_000;
const pay = simple("pay", () => "paid", { needsApproval: true });

/** Opens a stored conversation an hour after its last event. Its model repeats the last message. */
function opened(id: string, configure: (agent: Agent, name?: string) => unknown) {
  vi.useFakeTimers({ toFake: ["Date"], now: stored[id].at(-1).created + HOUR });
  const model = scriptedModel(({ messages }) => messages.at(-1).content);
  const hosts = {};
  function open(conversationId: string) {
    const events = stored[conversationId];
    const journal = new MemoryJournal();
    const keys = new Map(events.flatMap((event) => (keyOf(event) ? [[keyOf(event), event.seq]] : [])));
    journal.append({ lastSeq: events.length, text: JSON.stringify(events), keys });
    const loadAgent = (woken, name) => {
      const agent = new Agent({ model });
      configure(agent, name);
      return attach(agent, woken);
    };
    const options = { owner: "test-user", conversationId, loadAgent, conversations: (other) => linkTo(other).run };
    return new InMemory(options, { journal, files: new MemoryFiles() });
  }
  function hostOf(conversationId: string) {
    hosts[conversationId] ??= open(conversationId);
    return hosts[conversationId];
  }
  const linkTo = (other) => localLink(() => hostOf(other).conversation, { id: other, linkTo });
  onTestFinished(() => {
    for (const { conversation } of Object.values(hosts)) conversation.close(new Error("The test has ended."));
    vi.useRealTimers();
  });
  const chat = new Verbs(linkTo(id));
  async function approve() {
    const [call] = (await chat.state()).pendingCalls;
    const { content } = await chat.answer(call.id, { approved: true });
    checkLog(await Array.fromAsync(chat.export({ private: true })));
    return content;
  }
  return { chat, approve, wake: () => hostOf(id).ring() };
}

test("an MCP tool's call that has no stored list of tools runs once it is approved", async () => {
  const close = vi.fn(() => said("closed"));
  const { url } = await startMcp((server) => server.registerTool("close", {}, close));
  const { approve } = opened("mcp", (agent) => agent.use(mcp({ url, prefix: "tracker", needsApproval: true })));
  expect(await approve()).toBe("closed");
  expect(close).toHaveBeenCalledOnce();
});

test("a sub-agent's call is approved through its parent, and both go on", async () => {
  const delegate = agentTool({ name: "delegate", description: "", agent: "clerk" });
  const { approve } = opened("parent", (agent, name) => agent.addTools([name === "clerk" ? pay : delegate]));
  expect(await approve()).toBe("paid");
});

test("a script goes on with a rendered result, and its schedule and the owed onRedact each run once", async () => {
  const onRedact = vi.fn();
  const { chat, approve, wake } = opened("test", (agent) => {
    agent.addTools([pay]);
    agent.use(scripts());
    agent.onRedact(onRedact);
  });
  const unanswered = stored.test.find(({ desc }) => desc.type === "RequestUnanswered");
  expect(await chat.readRequest(unanswered.seq + 1)).toMatchObject({ exact: false });
  expect(JSON.parse(await approve())).toEqual(["Ends in 4242", "paid"]);
  vi.setSystemTime(Date.now() + 24 * HOUR);
  wake();
  const reminders = async () => (await chat.state()).messages.filter(({ content }) => content.includes("Reminder"));
  await expect.poll(reminders).toMatchObject([{ role: "user" }, { role: "assistant" }]);
  expect(onRedact).toHaveBeenCalledOnce();
});
