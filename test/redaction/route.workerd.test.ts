// The route, on a workerd that dies past a heap of 128 MB.
import { afterAll, beforeAll, expect, test } from "vitest";
import { Workerd } from "../../bench/workerd.ts";
import { chatAt } from "../support/http.ts";
import { sized } from "../support/long.ts";
import { bundle } from "../support/workerd.ts";

const workerd = new Workerd();
beforeAll(async () => {
  await workerd.start({ code: await bundle("test/redaction/limited-worker.ts"), hasObject: true, heapMb: 128 });
});
afterAll(workerd.stop);

const as = (user: string, id: string) => chatAt(workerd.url, { "X-User": user }, id);

test("it passes `authorize` and `limit`, checks who asks, and never repeats the text", async () => {
  await as("ann", "team").ask({ id: "m", content: "PIN 9876" });
  for (const [user, body, status] of [
    ["viewer", { messageId: "m" }, 403],
    ["busy", { messageId: "m" }, 429],
    ["bob", { messageId: "m" }, 403],
    ["ann", { text: "9876" }, 403],
    ["ann", { messageId: "none" }, 404],
    ["admin", {}, 400],
    ["admin", { text: "987" }, 400],
    ["admin", { text: 9876 }, 400],
    ["admin", { text: "9876".repeat(5_000) }, 400],
    ["admin", { text: "9876", messageId: "m" }, 400],
    ["ann", { messageId: "m" }, 200],
    ["admin", { text: "9876" }, 200],
  ]) {
    const response = await as(user, "team").request("POST", "/redact", body);
    expect([user, response.status, await response.text()]).toEqual([user, status, expect.not.stringContaining("987")]);
  }
  const document = await (await fetch(`${workerd.url}/openapi.json`, { headers: { "X-User": "ann" } })).json();
  expect(document.paths["/chat/{id}/redact"].post.operationId).toBe("redact");
  expect(Object.keys(document.components.schemas.RedactInput.properties)).toEqual(["messageId", "text"]);
});

const LONG_LOGS = [
  [10_000, 100],
  // A log that is larger than the heap.
  [4_000, 40_000],
];

test.each([[1_000, 100], ...sized([], LONG_LOGS)])(
  "%i turns that each hold the text, in %i characters, are redacted within the heap",
  async (turns, chars) => {
    const id = `long-${turns}`;
    const call = async (method: string, ...args: unknown[]) =>
      (await fetch(`${workerd.url}/object/${id}/${method}`, { method: "POST", body: JSON.stringify(args) })).json();
    await call("fill", "PIN 9876 ".padEnd(chars, "and more "), turns);
    expect(await call("rowsWith", "PIN 9876")).toBeGreaterThanOrEqual(turns);
    expect(await as("admin", id).json("POST", "/redact", { text: "PIN 9876" })).toEqual({ found: true });
    expect(await call("rowsWith", "PIN 9876")).toBe(0);
    expect(await as("admin", id).ask("More")).toMatchObject({ reason: "completed" });
  },
  300_000,
);
