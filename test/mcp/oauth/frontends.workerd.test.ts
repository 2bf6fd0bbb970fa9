// What each frontend shows of a real MCP server that is down, or that needs a sign-in.
import { HttpAgent } from "@ag-ui/client";
import { createClient } from "turnlog/client";
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { chatsOf, told } from "../../protocols/chat.ts";
import { createBrowser, startOAuthMock } from "../../support/oauth.ts";
import { startWorker } from "../../support/workerd.ts";
import { until, userAt, WORKER } from "./support.ts";

let mock;
let worker;
beforeAll(async () => {
  mock = await startOAuthMock();
  worker = await startWorker({ ...WORKER, vars: { MCP_URL: mock.url } });
});
afterEach(() => {
  mock.intercept = undefined;
});
afterAll(async () => {
  await worker.close();
  mock.close();
});

const DOWN = { server: "tracker", message: expect.stringContaining('"tracker" is unavailable') };
const takeDown = () => (mock.intercept = () => new Response(null, { status: 503 }));

function agUi({ headers }, content: string) {
  const agent = new HttpAgent({ url: `${worker.url}/ag-ui`, headers });
  agent.addMessage({ id: "question", role: "user", content });
  return agent;
}

test("the client's view lists a server that is down: live, after a reload, and until a rewind", async () => {
  takeDown();
  const client = createClient({ url: worker.url, headers: userAt(worker.url).headers });
  async function open() {
    const chat = client.chat("down");
    onTestFinished(chat.subscribe(() => {}));
    await until(() => chat.getSnapshot().loaded);
    return chat;
  }
  const chat = await open();
  const answered = (turn) => until(() => chat.getSnapshot().messages[1]?.turn === turn);
  await answered((await chat.send("hello")).turn);
  await answered((await chat.regenerate()).turn);
  expect(chat.getSnapshot().unavailable).toEqual([{ ...DOWN, seq: expect.any(Number) }]);
  expect((await open()).getSnapshot().unavailable).toEqual(chat.getSnapshot().unavailable);
});

test("useChat gets a part for a server that is down, and the history has the same", async () => {
  takeDown();
  const { open, history } = chatsOf({
    url: (path) => worker.url + path,
    get: (path) => fetch(worker.url + path, { headers: { authorization: "Bearer token" } }),
  });
  const chat = open();
  await chat.sendMessage({ text: "hello" });
  expect(told(chat.lastMessage)).toEqual(["data-unavailable", "hello"]);
  expect(chat.lastMessage.parts[0].data).toEqual(DOWN);
  expect((await history(chat.id)).messages[1].parts).toEqual(chat.lastMessage.parts);
});

test("an AG-UI client gets an event for a server that is down", async () => {
  takeDown();
  const events = [];
  await agUi(userAt(worker.url), "hello").runAgent({}, { onCustomEvent: ({ event }) => void events.push(event) });
  expect(events).toMatchObject([{ name: "ToolsUnavailable", value: DOWN }]);
});

test.each([true, false])("an AG-UI client gets the reply after a sign-in (it has ended: %s)", async (hasEnded) => {
  const user = userAt(worker.url);
  const agent = agUi(user, "whoami");
  const resume = () =>
    agent.runAgent({ resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved" })) });
  await agent.runAgent();
  await resume();
  expect(agent.pendingInterrupts).toMatchObject([{ reason: "turnlog:sign_in" }]);
  await createBrowser({ session: user.token }).signIn(agent.pendingInterrupts[0].metadata.url, "ada");
  if (hasEnded) await user.chat(agent.threadId).reply();
  await resume();
  expect([agent.pendingInterrupts, agent.messages.at(-1).content]).toEqual([[], "ada"]);
  expect(agent.messages.map(({ role }) => role).join()).toBe("user,assistant,tool,assistant,tool,assistant");
});
