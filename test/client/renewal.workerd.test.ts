import { createClient } from "turnlog/client";
import { expect, onTestFinished } from "vitest";
import { longTest } from "../support/long.ts";
import { startWorker } from "../support/workerd.ts";
import { secretToken } from "../worker/http/tokens.ts";
import { until } from "./setup.ts";

longTest("a token that is renewed a little late is waited for, and one that never is closes the chat", async () => {
  const worker = await startWorker({
    entry: "test/worker/http/expiry-worker.ts",
    objects: { CONVERSATION: "Conversation", INDEX: "ConversationIndex" },
  });
  onTestFinished(() => worker.close());
  const exp = Math.ceil(Date.now() / 1_000) + 3;
  const open = (staleTokens: number) => {
    let stale = 0;
    const isOld = () => Date.now() < exp * 1_000 - 100 || stale++ < staleTokens;
    const headers = () => ({ Authorization: `Bearer ${secretToken(isOld() ? { exp } : {})}` });
    const chat = createClient({ url: worker.url, headers, retryMs: 10 }).chat("shared");
    onTestFinished(chat.subscribe(() => {}));
    return chat;
  };
  const [late, never] = [open(2), open(Infinity)];
  await until(never).toMatchObject({ connection: "closed", error: { status: 401 } });
  await open(2).send("After");
  await until(late).toMatchObject({ connection: "open", texts: ["After", "Done."] });
  expect(never.getSnapshot().messages).toEqual([]);
});
