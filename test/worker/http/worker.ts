// The worker of the HTTP tests: one larger app that mounts the same two agents under several configurations.
import { AsyncLocalStorage } from "node:async_hooks";
import { Hono } from "hono";
import { Agent, chatCompletionsModel, store, tool } from "turnlog";
import { ConversationIndex, ConversationObject, conversation, createApp, jwtAuth, tokenAuth } from "turnlog/worker";
import * as z from "zod";

const cart = store({ name: "cart", schema: z.array(z.string()), initial: [], public: true });
const ledger = store({ name: "ledger", initial: { note: "SECRET initial" } });

const wakes = new Map();
const indexAdds = new Map();
const count = (counts, key) => counts.set(key, (counts.get(key) ?? 0) + 1);

/** The timers that have neither fired nor been cleared, each with the object whose request set it. */
const timers = new Map();
const serving = new AsyncLocalStorage();
for (const kind of ["Timeout", "Interval"]) {
  const [set, clear] = [globalThis[`set${kind}`], globalThis[`clear${kind}`]];
  globalThis[`set${kind}`] = (callback, delayMs) => {
    const id = set(() => {
      if (kind === "Timeout") timers.delete(id);
      callback();
    }, delayMs);
    if (serving.getStore()) timers.set(id, serving.getStore());
    return id;
  };
  globalThis[`clear${kind}`] = (id) => {
    timers.delete(id);
    clear(id);
  };
}

function toolsOf(env) {
  // The test's provider records each run of these tools, and decides when it returns.
  const remote = (name, options = {}, cooperative = true) =>
    tool({
      name,
      description: "SECRET description",
      schema: z.object({ n: z.number().optional() }),
      async handler(params, { conversationId, user, signal }) {
        const body = JSON.stringify({ model: conversationId, name, params, user });
        const options = { method: "POST", body, signal: cooperative ? signal : undefined };
        return (await fetch(`${env.PROVIDER}/tool`, options)).text();
      },
      ...options,
    });
  const local = (name, handler) => tool({ name, description: name, handler });
  return [
    remote("work"),
    remote("look", { readOnly: true }),
    remote("stubborn", { readOnly: true }, false),
    remote("refund", { needsApproval: true, editable: true }),
    remote("payout", { needsApproval: true, canAnswer: (user) => user.id === "staff" }),
    local("locate", "dynamic"),
    tool({ name: "hold", description: "hold", handler: "dynamic", whileWaiting: "queue" }),
    local("fill", (_, context) => {
      context.progress({ done: 0.5 });
      context.getStore(cart).update((items) => [...items, "apple"]);
      context.getStore(ledger).set({ note: "SECRET written" });
    }),
    local("crash", () => {
      throw new Error("SECRET cause");
    }),
  ];
}

export class Conversation extends ConversationObject {
  index = this.env.INDEX;
  instructions = "SECRET instructions";
  limits = {};
  requests = { open: 0, served: 0 };

  constructor(ctx, env) {
    super(ctx, env);
    count(wakes, JSON.parse(ctx.id.name)[1]);
  }

  fetch(request) {
    this.requests.open++;
    this.requests.served++;
    return serving.run(this, () => super.fetch(request)).finally(() => this.requests.open--);
  }

  inside() {
    return {
      ...this.requests,
      parked: this.ctx
        .getWebSockets()
        .filter((socket) => socket.readyState === WebSocket.OPEN && socket.deserializeAttachment()).length,
      timers: [...timers.values()].filter((object) => object === this).length,
    };
  }

  createAgent({ conversationId }) {
    const { env, instructions, limits } = this;
    const model = chatCompletionsModel({
      model: conversationId,
      baseURL: env.PROVIDER,
      apiKey: "provider-key",
      contextWindow: 20_000,
    });
    const agent = new Agent({ model, instructions, limits, tools: toolsOf(env), stores: [cart, ledger] });
    agent.onUserMessage(({ message, context }) => {
      if (message.content === "forbidden") context.stopSync("Not here.");
      if (message.content === "throw") throw new Error("SECRET hook");
      return { ...message, content: message.content.replace(/\b\d{16}\b/g, "[card]") };
    });
    return agent;
  }
}

export class Index extends ConversationIndex {
  add(id, title) {
    count(indexAdds, id);
    super.add(id, title);
  }
}

export class Small extends Conversation {
  index = undefined;
  instructions = "The small agent";
  limits = { maxQueuedMessages: 2, maxQueuedBytes: 400, maxStoreBytes: 100 };
}

/** The caller says who it is. */
const auth = (c) => JSON.parse(c.req.header("X-Test-User") ?? "null") ?? undefined;
const main = { binding: (env) => env.CONVERSATION, index: (env) => env.INDEX, auth };
const fromClaims = ({ org, role }) => {
  if (role === "broken") throw new Error("SECRET mapping");
  return { owner: org, admin: role === "admin" };
};

const CONFIGURATIONS = {
  main: { ...main, origins: ["https://app.example.com/"] },
  small: {
    binding: (env) => env.SMALL,
    auth,
    limits: { maxBodyBytes: 1_000, maxJsonDepth: 4, maxIdChars: 40, maxFollowers: 3 },
  },
  brisk: { ...main, limits: { heartbeatMs: 30 } },
  impatient: { ...main, limits: { heartbeatMs: 30, stalledFollowerMs: 200, maxFollowers: 1, maxWaits: 1 } },
  limited: { ...main, limit: (_, user) => (user.id === "binding" ? { success: false } : user.id === "welcome") },
  token: { ...main, auth: tokenAuth(() => "the-token\n") },
  "token-owner": { ...main, auth: tokenAuth("the-token", { owner: "fixed" }) },
  "token-unset": { ...main, auth: tokenAuth((env) => env.UNSET) },
  jwt: { ...main, auth: jwtAuth({ secret: () => "the-secret", cookie: "session" }) },
  "jwt-claims": { ...main, auth: jwtAuth({ secret: "the-secret", header: "X-Assertion", user: fromClaims }) },
  "jwt-unset": { ...main, auth: jwtAuth({ secret: (env) => env.UNSET }) },
  jwks: { ...main, auth: jwtAuth({ jwks: (env) => env.JWKS, issuer: "issuer", audience: "chat" }) },
  signed: {
    ...main,
    auth: async (c) => ((await c.req.text()).includes("signed") ? { id: "hook" } : undefined),
    limits: { maxBodyBytes: 100 },
  },
  "auth-hangs": { ...main, auth: () => new Promise(() => {}), limits: { accessTimeoutMs: 20 } },
  "limit-hangs": { ...main, limit: () => new Promise(() => {}), limits: { accessTimeoutMs: 20 } },
  unbound: { binding: (env) => env.UNSET, auth },
};

const host = new Hono();
for (const [name, options] of Object.entries(CONFIGURATIONS)) host.route(`/${name}`, createApp(options));
const alone = createApp(main);
host.all("/alone/*", (c) => alone.fetch(new Request(c.req.url.replace("/alone", ""), c.req.raw), c.env));
host.all("/main/other", async (c) => c.text(`The host read ${(await c.req.text()).length} characters.`));
host.get("/main/broken", () => Promise.reject(new Error("Broken")));
host.get("/counts/:id", (c) => {
  const id = c.req.param("id");
  return c.json({ wakes: wakes.get(id) ?? 0, indexAdds: indexAdds.get(id) ?? 0 });
});
host.get("/inside/:id", async (c) =>
  c.json(await c.env.CONVERSATION.getByName(JSON.stringify(["owner", c.req.param("id")])).inside()),
);
host.post("/server/:id", async (c) => {
  const chat = conversation(c.env.CONVERSATION, { owner: "owner", id: c.req.param("id") });
  return c.json(await chat.userMessage(await c.req.json()).catch(({ code }) => ({ error: { code } })));
});
host.post("/list-empty/:owner/:count", async (c) => {
  const index = c.env.INDEX.getByName(c.req.param("owner"));
  await Promise.all(Array.from({ length: Number(c.req.param("count")) }, (_, id) => index.add(`${id}`, "")));
  return c.text("Listed");
});
host.notFound((c) => c.text("The host has no such page.", 404));
host.onError((_, c) => c.text("The host failed.", 500));

export default host;
