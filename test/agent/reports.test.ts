import { ToolError } from "turnlog";
import { expect, onTestFinished, test, vi } from "vitest";
import { calling, converse, gate, simple } from "./support.ts";

function watchReports() {
  const spy = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
  return () => spy.mock.calls.map(([line]) => JSON.parse(line));
}

const where = { owner: expect.any(String), conversationId: expect.any(String), turn: "m1" };

test("a handler's unexpected exception is logged, and neither a ToolError nor a cancel is", async () => {
  const reports = watchReports();
  const started = gate();
  const tools = [
    simple("crashes", () => Promise.reject(new Error("Broken"))),
    simple("refuses", () => Promise.reject(new ToolError("No."))),
    simple("waits", started.pass),
  ];
  const { chat } = converse([calling("crashes", "refuses", "waits")], { tools });
  await chat.send({ id: "m1", content: "go" });
  await started.reached;
  await chat.cancel();
  const cause = expect.stringContaining("Broken");
  expect(reports()).toEqual([
    { event: "turnlog.tool_failed", ...where, tool: "crashes", toolCallId: expect.any(String), cause },
  ]);
});

test("a failed onTurnEnd is logged with its conversation's owner", async () => {
  const reports = watchReports();
  const { chat } = converse(["Hi"], { install: (agent) => agent.onTurnEnd(() => Promise.reject(new Error("Down"))) });
  await chat.send({ id: "m1", content: "go" });
  await expect.poll(() => reports()[0]).toMatchObject({ event: "turnlog.turn_end_failed", ...where });
});
