import { QuickJS } from "quickjs-wasi";
import { Agent, chatCompletionsModel, tool } from "turnlog";
import { scripts } from "turnlog/scripts";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";
import type { Settings } from "./shared.ts";
import { INSTRUCTIONS, shopTools } from "./shop.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
}

const tools = shopTools.map(([name, { description, schema, run }]) =>
  tool({ name, description, schema, handler: run, readOnly: name !== "refund", needsApproval: name === "refund" }),
);

export class Chat extends ConversationObject<Env> {
  createAgent(): Agent {
    const { PROVIDER_URL: baseURL, API_TOKEN: apiKey } = this.env;
    const model = chatCompletionsModel({ model: "turnlog", baseURL, apiKey, contextWindow: 128_000 });
    return new Agent({ model, instructions: INSTRUCTIONS, tools }).use(scripts());
  }
}

const app = createApp<Env>({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN) });

// The most WebAssembly memory that engines have had together, each from its start until it is disposed of.
const engines = new Map<QuickJS, WebAssembly.Memory>();
let peakBytes = 0;
const { create } = QuickJS;
QuickJS.create = async (options) => {
  let memory: WebAssembly.Memory | undefined;
  const given = Object(options);
  const wasi = (own: WebAssembly.Memory): unknown => {
    memory = own;
    return given.wasi(own);
  };
  const vm = await create.call(QuickJS, { ...given, wasi });
  if (memory) engines.set(vm, memory);
  return vm;
};
const { dispose } = QuickJS.prototype;
QuickJS.prototype.dispose = function () {
  // Memory only grows, so the sum has its peaks just before an engine goes.
  peakBytes = Math.max(
    peakBytes,
    [...engines.values()].reduce((sum, { buffer }) => sum + buffer.byteLength, 0),
  );
  engines.delete(this);
  dispose.call(this);
};

export default {
  fetch: (request, env, ctx) =>
    request.url.endsWith("/engine-bytes") ? Response.json(peakBytes) : app.fetch(request, env, ctx),
} satisfies ExportedHandler<Env>;
