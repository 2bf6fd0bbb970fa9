// Bodies that are small as text and large as values, on a workerd that dies past a heap of 128 MB.
import { afterAll, beforeAll, expect, test } from "vitest";
import { apiToken, Workerd } from "../../../bench/workerd.ts";
import { bundle } from "../../support/workerd.ts";
import { expectRefusal, JSON_TYPE } from "./support.ts";

const workerd = new Workerd();
beforeAll(async () => {
  await workerd.start({ code: await bundle("test/worker/http/memory-worker.ts"), hasObject: true, heapMb: 128 });
});
afterAll(workerd.stop);

const post = (path: string, body: string) =>
  fetch(workerd.url + path, { method: "POST", headers: { ...JSON_TYPE, authorization: `Bearer ${apiToken}` }, body });
const empties = (count: number) => `[${"{},".repeat(count - 1)}{}]`;
const ALMOST = empties(499_000);

test.each(["/chat/a", "/ai-sdk", "/ag-ui"])("8 MB of empty objects to %s are refused", (path) =>
  expectRefusal(
    post(path, `{"content":"Hi","meta":{"a":${empties(2_790_000)}}}`),
    413,
    "500,000 values (maxJsonNodes)",
  ),
);

const run = '"threadId":"a","runId":"r"';
test.each([
  ["attachments", "/chat/a", 413, `{"content":"Hi","attachments":${ALMOST}}`],
  ["parts", "/ai-sdk", 413, `{"id":"a","messages":[{"id":"m","role":"user","parts":${ALMOST}}]}`],
  ["resume", "/ag-ui", 413, `{${run},"messages":[],"resume":${ALMOST}}`],
  ["content", "/ag-ui", 413, `{${run},"messages":[{"id":"m","role":"user","content":${ALMOST}}]}`],
  ["MAX_META_NODES", "/chat/a", 413, `{"content":"Hi","meta":{"a":${ALMOST}}}`],
  ["MAX_NAME_CHARS", "/chat/a", 413, `{"content":"Hi","attachments":[{"name":"${"n".repeat(8e6)}"}]}`],
  ["MAX_ANSWER_NODES", "/chat/a/calls/none", 413, `{"result":${ALMOST}}`],
  ["Unrecognized", "/chat/a", 400, `{"content":"Hi",${Array.from({ length: 499_000 }, (_, n) => `"k${n}":{}`)}}`],
])("a body just within maxJsonNodes gets its own refusal: %s", (word, path, status, body) =>
  expectRefusal(post(path, body), status, word),
);

test("a long history, and a long string of punctuation, are served", async () => {
  const history = `{"id":"x","role":"assistant","parts":${ALMOST}},{"id":"y","role":"user","parts":[],"note":"${'{},\\"'.repeat(1e6)}"}`;
  const message = '{"id":"m","role":"user","parts":[{"type":"text","text":"Hi"}]}';
  expect(await (await post("/ai-sdk", `{"id":"b","messages":[${history},${message}]}`)).text()).toContain("Noted.");
});

test("a queue is full of the largest `meta` before the heap is, and can be read", async () => {
  const body = `{"content":"Hi","at":"2100-01-01T00:00:00Z","meta":{"a":${empties(9_990)}}}`;
  const headers = { ...JSON_TYPE, authorization: `Bearer ${apiToken}`, prefer: "respond-async" };
  const send = (chat: number) => fetch(`${workerd.url}/chat/full${chat}`, { method: "POST", headers, body });
  for (const chat of [1, 2, 3]) {
    const statuses = await Promise.all(Array.from({ length: 94 }, async () => (await send(chat)).status));
    expect(new Set(statuses)).toEqual(new Set([202, 429]));
    await expectRefusal(send(chat), 429, "maxQueuedBytes");
    const { queued } = await (await fetch(`${workerd.url}/chat/full${chat}`, { headers })).json();
    expect(queued).toHaveLength(statuses.filter((status) => status === 202).length);
  }
});
