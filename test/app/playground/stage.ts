import type { BrowserContextOptions, Page } from "playwright-core";
import { afterAll, afterEach, beforeAll } from "vitest";
import { chatAt } from "../../support/http.ts";
import { type ProviderReply, startProvider } from "../../support/provider.ts";
import { openPage, send } from "./page.ts";
import { launchBrowser, startSite } from "./site.ts";

/** A model's open reply, in whichever API it was asked. */
function replyOf(reply: ProviderReply, isResponses: boolean, body) {
  const event = (type: string, fields: object) => reply.raw(`data: ${JSON.stringify({ type, ...fields })}\n\n`);
  const finish = (item?: object) => {
    if (item) for (const step of ["added", "done"]) event(`response.output_item.${step}`, { output_index: 0, item });
    event("response.completed", { response: { status: "completed", usage: { input_tokens: 10, output_tokens: 1 } } });
    reply.end();
  };
  return {
    raw: reply,
    /** The request. */
    body,
    say(text: string) {
      if (isResponses) event("response.output_text.delta", { output_index: 0, delta: text });
      else reply.text(text);
      return isResponses ? finish() : reply.finish();
    },
    call(name: string, input = {}) {
      if (isResponses)
        return finish({ type: "function_call", call_id: "call", name, arguments: JSON.stringify(input) });
      reply.toolCall(name, input);
      reply.finish();
    },
  };
}

/** A browser, the worker of worker.ts and its provider, for one file's tests. A message that starts with "echo " is answered at once. */
export function useStage(vars: Record<string, string> = {}, worker?: Parameters<typeof startSite>[1]) {
  const waiting: ReturnType<typeof replyOf>[] = [];
  const begun: ReturnType<typeof chatAt>[] = [];
  let wake = () => {};
  const stage = {
    browser: undefined,
    provider: undefined,
    site: undefined,
    /** The reply to the next request. */
    async next() {
      while (waiting.length === 0) await new Promise<void>((resolve) => (wake = resolve));
      return waiting.shift();
    },
    chat: (id: string = crypto.randomUUID(), user = "local") => chatAt(stage.site.api, { cookie: `user=${user}` }, id),
    open: (id: string = crypto.randomUUID(), options?: BrowserContextOptions, prepare?: (page: Page) => unknown) =>
      openPage(stage.browser, `${stage.site.page}#chat=${id}`, options, prepare),
    /** A page whose first message has been sent, and the model's open reply to it. */
    async begin(text = "Hello", prefix = "chat") {
      const chat = stage.chat(`${prefix}-${crypto.randomUUID()}`);
      begun.push(chat);
      const page = await stage.open(chat.id);
      await send(page, text);
      return { chat, page, reply: await stage.next() };
    },
  };
  beforeAll(async () => {
    stage.provider = await startProvider(({ url, body }, raw) => {
      const reply = replyOf(raw, url.endsWith("/responses"), body);
      const echo = /^echo (.*)/s.exec(`${body.messages?.at(-1)?.content}`)?.[1];
      if (echo !== undefined) return reply.say(echo);
      waiting.push(reply);
      wake();
    });
    stage.site = await startSite({ BASE_URL: stage.provider.baseURL, ...vars }, worker);
    stage.browser = await launchBrowser();
  });
  // A turn that is left open would ask the model again after a later test's restart, and that test would get the request.
  afterEach(async () => {
    for (const chat of begun.splice(0)) await chat.cancel();
    waiting.length = 0;
  });
  afterAll(async () => {
    await stage.browser?.close();
    await stage.site?.close();
    await stage.provider?.close();
  });
  return stage;
}
