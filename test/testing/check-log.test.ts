import { checkLog } from "turnlog/testing";
import { expect, test } from "vitest";
import { add, addCall, converse } from "../agent/support.ts";

const without = (type) => (events) => events.filter(({ desc }) => desc.type !== type);
const twice = (type) => (events) => events.flatMap((event) => (event.desc.type === type ? [event, event] : [event]));

test.each([
  [without("PostToolCall"), "every call has its result first"],
  [twice("PostToolCall"), "a call has one result"],
  [twice("PostConversation"), "nothing of a turn follows its stopping event"],
  [twice("PreConversation"), "one turn runs at a time"],
  [without("MessageQueued"), "only a queued message is unqueued"],
])("checkLog catches a damaged log: %#", async (damage, rule) => {
  const { chat } = converse([addCall, "Five."], { tools: [add] });
  await chat.userMessage("go");
  expect(() => checkLog(damage(chat.log()).map((event, index) => ({ ...event, seq: index + 1 })))).toThrow(rule);
});
