import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { startKillable } from "../worker/object/killable.ts";
import { approvals } from "./support.ts";

test("a script on workerd goes on by itself after a kill, and again after a kill while it waits for approval", async () => {
  const calls: string[] = [];
  const shop = createServer(({ url }, response) => {
    // The first read of order 2 never ends, so the kill comes in the middle of the script.
    if (calls.push(url) !== 2) response.end(url);
  });
  await once(shop.listen(0, "127.0.0.1"), "listening");
  const vars = { SHOP: `http://127.0.0.1:${shop.address().port}` };
  const worker = await startKillable({ entry: "test/scripts/agent-worker.ts", vars });
  onTestFinished(() => worker.close().then(() => void shop.close()));
  const post = async (path: string, body, type = "application/json") => {
    const headers = { "content-type": type, accept: "application/json" };
    const text = typeof body === "string" ? body : JSON.stringify(body);
    return (await fetch(`${worker.url}/chat/c${path}`, { method: "POST", headers, body: text })).json();
  };

  const attachments = [await post("/files?name=ids.csv", "id,note\n3,a\n4,b\n", "text/csv")];
  const content = `await tools.note({ id: 1 }); await tools.get({ id: 2 }); await tools.note({ id: 2 });
    const rows = await Array.fromAsync(files.rows("ids.csv"));
    return Promise.all(rows.map(({ id }) => tools.refund({ id, at: new Date() })));`;
  const message = { id: "m", content, attachments };
  post("", message).catch(() => {});
  await vi.waitFor(() => expect(calls).toEqual(["/note/1", "/get/2"]), { timeout: 30_000 });
  await worker.kill();
  await worker.start();
  await vi.waitFor(() => expect(calls).toContain("/note/2"), { timeout: 30_000 });

  const { pendingCalls } = await post("", message);
  await worker.kill();
  await worker.start();
  expect(await post("/calls", { answers: approvals(pendingCalls) })).toMatchObject({
    content: '["/refund/3","/refund/4"]',
  });
  expect(calls).toEqual(["/note/1", "/get/2", "/get/2", "/note/2", "/refund/3", "/refund/4"]);
});
