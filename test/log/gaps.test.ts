import { store } from "turnlog";
import { expect, onTestFinished, test, vi } from "vitest";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import { calling, converse, simple } from "../agent/support.ts";

const counter = store({ name: "counter", initial: 0 });
const NOISE = {
  "progress reports": (chat, call, n) => chat.report(call, { progress: n }),
  "store writes": (chat, _, n) => chat.setStore(counter, n),
  titles: (chat, _, n) => chat.setTitle(`Title ${n}`),
};

async function noisy(kind: string, count: number) {
  const { chat } = converse((_, { index }) => (index === 0 ? calling("job") : `reply ${index}`), {
    stores: [counter],
    tools: [simple("job", (context) => context.suspend(), { background: true })],
  });
  await chat.userMessage("one");
  const [{ id }] = (await chat.state()).suspendedCalls;
  for (const next of ["two", "three", undefined]) {
    for (let n = 1; n <= count; n++) await NOISE[kind](chat, id, n);
    if (next) await chat.userMessage({ id: next, content: next });
  }
  await chat.advanceTime();
  return chat;
}

const textsOf = ({ messages }) => messages.flatMap(({ role, content }) => (role === "tool" ? [] : content));

test.each(Object.keys(NOISE))("the state is read from a few commits however many %s lie between", async (kind) => {
  const chat = await noisy(kind, 100);
  chat.restart();
  const reads = vi.spyOn(MemoryJournal.prototype, "commitAt");
  onTestFinished(() => reads.mockRestore());
  expect(textsOf(await chat.state())).toEqual(["one", "", "reply 1", "two", "reply 2", "three", "reply 3"]);
  expect(reads.mock.calls.length).toBeLessThan(20);
});

test("paging and regenerating across such runs lose no message", async () => {
  const chat = await noisy("store writes", 40);
  await chat.regenerate({ messageId: "two" });
  const texts = [];
  for (let page = await chat.state({ limit: 1 }); ; page = await chat.state({ limit: 1, before: page.before })) {
    texts.unshift(...textsOf(page));
    if (page.before === undefined) break;
  }
  expect(texts).toEqual(["one", "", "reply 1", "two", "reply 4"]);
});
