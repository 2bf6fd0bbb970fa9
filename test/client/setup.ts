import { type Chat, type ClientOptions, createClient, createId } from "turnlog/client";
import { afterAll, afterEach, beforeAll, expect, onTestFinished } from "vitest";
import { startWorker } from "../support/workerd.ts";
import { startManualProvider } from "./manual-provider.ts";

/** One worker for the calling file. */
export function useWorker() {
  const context = {
    provider: undefined as unknown as Awaited<ReturnType<typeof startManualProvider>>,
    worker: undefined as unknown as Awaited<ReturnType<typeof startWorker>>,
    client: (options: ClientOptions = {}) => createClient({ url: context.worker.url, retryMs: 10, ...options }),
    /** A conversation that is being followed. */
    async open(options: ClientOptions = {}, id = createId()) {
      const chat = context.client(options).chat(id);
      onTestFinished(chat.subscribe(() => {}));
      await until(chat).toMatchObject({ connection: "open" });
      return chat;
    },
    /** What was folded from the stream is what a new client loads. */
    async expectSameAsLoaded(chat: Chat) {
      // `seq` apart, which on loading counts private events too.
      const other = await context.open({}, chat.id);
      await expect.poll(other.getSnapshot, PATIENT).toEqual({ ...chat.getSnapshot(), seq: expect.any(Number) });
    },
  };
  beforeAll(async () => {
    context.provider = await startManualProvider();
    context.worker = await startWorker({
      entry: "test/client/worker.ts",
      objects: { CONVERSATION: "Conversation", INDEX: "ConversationIndex" },
      vars: { OPENAI_BASE_URL: context.provider.baseURL },
    });
  });
  afterEach(() => context.provider.reset());
  afterAll(async () => {
    await context.worker.close();
    await context.provider.close();
  });
  return context;
}

export const PATIENT = { timeout: 30_000, interval: 10 };

export const textsOf = (chat: Chat) => chat.getSnapshot().messages.map(({ content }) => content);

/** Waits on the view, with its messages' `texts` added. */
export const until = (chat: Chat) => expect.poll(() => ({ ...chat.getSnapshot(), texts: textsOf(chat) }), PATIENT);

/** Runs one whole turn for each word, which the model repeats. */
export async function echo(chat: Chat, ...words: string[]) {
  for (const word of words) {
    await chat.send(`echo ${word}`);
    await expect.poll(() => [textsOf(chat).at(-1), chat.getSnapshot().status], PATIENT).toEqual([word, "idle"]);
  }
}
