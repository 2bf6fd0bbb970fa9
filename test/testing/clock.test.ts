import { Agent } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { expect, test, vi } from "vitest";

const HOUR = 3_600_000;
const RealDate = Date;
const open = () => testConversation(() => new Agent({ model: scriptedModel(() => "ok") }));
const hoursAhead = () => Math.round((Date.now() - RealDate.now()) / HOUR);

test("two conversations keep the time until both are closed, in any order", async () => {
  const [first, second] = [open(), open()];
  await first.advanceTime(HOUR);
  await second.advanceTime(HOUR);
  first.close();
  expect(hoursAhead()).toBe(2);
  second.close();
  expect(Date).toBe(RealDate);
});

test("a test runner's own Date is moved too, and is not put back once that has taken it away", async () => {
  vi.useFakeTimers({ toFake: ["Date"], now: new Date("2030-01-01T08:30:00Z") });
  const chat = open();
  await chat.send({ content: "Morning", cron: "0 9 * * *" });
  await chat.advanceTime(HOUR);
  expect((await chat.state()).messages).toMatchObject([{ created: Date.parse("2030-01-01T09:00:00Z") }, {}]);
  vi.useRealTimers();
  chat.close();
  expect(Date).toBe(RealDate);
});
